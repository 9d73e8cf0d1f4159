"""Attachment scores from word counts, with their paired bootstrap intervals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from treeembed.common.arrays import BoolArray, Int64Array
from treeembed.results.parser_scores import RelationScore, ScoreDifference
from treeembed.trees.forest import intern_strings

METRICS = ("uas", "las", "clas")
# The relations that the CoNLL 2018 shared task counts in CLAS.
_CONTENT_RELATIONS = frozenset(
    {"nsubj", "obj", "iobj", "csubj", "ccomp", "xcomp", "obl", "vocative", "expl", "dislocated"}
    | {"advcl", "advmod", "discourse", "nmod", "appos", "nummod", "acl", "amod", "conj", "fixed"}
    | {"flat", "compound", "list", "parataxis", "orphan", "goeswith", "reparandum", "root", "dep"}
)
_REPLICATE_COUNT = 1999
_MAX_BLOCK_CELLS = 1 << 22
_INTERVAL_QUANTILES = (0.025, 0.975)
# A percentile interval from fewer documents is much too narrow, so sentences are resampled instead.
_MIN_DOCUMENT_COUNT = 20


class ScoredWords(NamedTuple):
    """The words that one side contributes to a score.

    Attributes:
        sentence_indices: The gold sentence of each word.
        relations: The relation of each word.
    """

    sentence_indices: Int64Array
    relations: Sequence[str]

    def mark_content_words(self) -> BoolArray:
        return np.array([relation in _CONTENT_RELATIONS for relation in self.relations], bool)


def count_attachments(
    gold: ScoredWords, system: ScoredWords, has_correct_head: BoolArray, is_correct: BoolArray
) -> np.ndarray:
    """Return the numerator and denominator of each F1, in the shape (2, metric, gold sentence).

    `has_correct_head` and `is_correct` are masks of the gold words.
    """
    sentence_count = gold.sentence_indices[-1] + 1

    def count_words(words: ScoredWords, mask: BoolArray | None = None) -> np.ndarray:
        return np.bincount(words.sentence_indices, mask, sentence_count)

    is_content = gold.mark_content_words()
    word_counts = count_words(gold) + count_words(system)
    content_counts = count_words(gold, is_content) + count_words(
        system, system.mark_content_words()
    )
    masks = has_correct_head, is_correct, is_correct & is_content
    correct_counts = [200 * count_words(gold, mask) for mask in masks]
    return np.array([correct_counts, [word_counts, word_counts, content_counts]])


def compute_scores(counts: np.ndarray) -> np.ndarray:
    """Return F1 in percent from sums of `count_attachments`. It is 0 if there are no words."""
    return counts[0] / np.maximum(counts[1], 1)


def score_relations(
    gold: ScoredWords, system: ScoredWords, is_correct: BoolArray
) -> list[RelationScore]:
    """Return the labelled scores of each relation, by descending gold count."""
    codes, names = intern_strings([*gold.relations, *system.relations])
    gold_codes, system_codes = np.split(codes, [len(gold.relations)])
    columns = (
        np.bincount(values, minlength=len(names)).tolist()
        for values in (gold_codes, system_codes, gold_codes[is_correct])
    )
    scores = [
        RelationScore(
            relation=name,
            gold_count=gold_count,
            system_count=system_count,
            precision=100 * correct_count / max(system_count, 1),
            recall=100 * correct_count / max(gold_count, 1),
            f1=200 * correct_count / (gold_count + system_count),
        )
        for name, gold_count, system_count, correct_count in zip(names, *columns, strict=True)
    ]
    return sorted(scores, key=lambda score: (-score.gold_count, score.relation))


class PairedBootstrap:
    """Resamples the same gold documents, or sentences, for all systems.

    Args:
        counts: The result of `count_attachments` for each system.
        document_indices: The document of each gold sentence.
        seed: The random seed.

    Attributes:
        unit: What is resampled: "document" or "sentence".
    """

    def __init__(
        self, counts: Sequence[np.ndarray], document_indices: Int64Array, seed: int
    ) -> None:
        sentence_counts = np.stack(counts, axis=1)
        document_count = document_indices.max() + 1
        has_documents = _MIN_DOCUMENT_COUNT <= document_count < len(document_indices)
        self.unit = "document" if has_documents else "sentence"
        unit_counts = sentence_counts
        if has_documents:
            unit_counts = np.zeros((*sentence_counts.shape[:-1], document_count))
            np.add.at(unit_counts.T, document_indices, sentence_counts.T)
        unit_count = unit_counts.shape[-1]
        rng = np.random.default_rng(seed)
        block_size = max(_MAX_BLOCK_CELLS // unit_count, 1)
        replicates = []
        for start in range(0, _REPLICATE_COUNT, block_size):
            replicate_count = min(block_size, _REPLICATE_COUNT - start)
            weights = rng.multinomial(
                unit_count, np.full(unit_count, 1 / unit_count), replicate_count
            )
            replicates.append(compute_scores(unit_counts @ weights.T.astype(float)))
        self._scores = compute_scores(unit_counts.sum(axis=-1))
        self._replicates = np.concatenate(replicates, axis=-1)

    def compute_intervals(self, system_index: int) -> dict[str, tuple[float, float]]:
        return dict(
            zip(METRICS, map(_compute_interval, self._replicates[system_index]), strict=True)
        )

    def compare_systems(
        self, system_index: int, other_index: int, other_name: str
    ) -> list[ScoreDifference]:
        differences = self._scores[system_index] - self._scores[other_index]
        replicates = self._replicates[system_index] - self._replicates[other_index]
        tail_counts = np.minimum((replicates <= 0).sum(axis=1), (replicates >= 0).sum(axis=1))
        p_values = np.minimum(2 * (tail_counts + 1) / (_REPLICATE_COUNT + 1), 1)
        return [
            ScoreDifference(
                other_name,
                metric,
                float(differences[index]),
                *_compute_interval(replicates[index]),
                p_value=float(p_values[index]),
                is_p_bound=bool(tail_counts[index] == 0),
            )
            for index, metric in enumerate(METRICS)
        ]


def _compute_interval(replicates: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(replicates, _INTERVAL_QUANTILES)
    return float(low), float(high)
