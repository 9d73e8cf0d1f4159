"""Scoring of system parses against gold trees."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from treeembed.common.arrays import BoolArray, Int64Array, compute_offsets
from treeembed.common.errors import TreeembedError
from treeembed.common.formatting import format_count
from treeembed.common.skipped import merge_skipped_reports
from treeembed.common.urls import redact_argument
from treeembed.distances.ted import compute_edit_distances
from treeembed.evaluation.attachment_scores import (
    PairedBootstrap,
    ScoredWords,
    compute_scores,
    count_attachments,
    score_relations,
)
from treeembed.evaluation.sentence_order import align_in_gold_order
from treeembed.evaluation.word_alignment import WordAlignment
from treeembed.loading.inline_inputs import log_rejected
from treeembed.loading.treebank import Treebank, read_treebank
from treeembed.models.embedder import Embedder
from treeembed.results.parser_scores import ParsedSentence, ParserScore
from treeembed.trees.forest import Forest, intern_strings
from treeembed.trees.heads import build_forest_from_heads

TreebankInput = str | os.PathLike[str]
_MIN_ALIGNED_WORD_FRACTION = 0.5
_logger = logging.getLogger(__name__)


@merge_skipped_reports()
def score_parsers(
    gold_input: TreebankInput,
    systems: Sequence[tuple[str, TreebankInput]],
    embedder: Embedder,
    worst_count: int,
    seed: int,
) -> list[ParserScore]:
    """Score each (name, input) of `systems`.

    An empty name defaults to the name of the input, or to the full input if that is ambiguous.
    """
    gold = _load_treebank(gold_input)
    scores, counts = [], []
    for name, system_input in systems:
        system = _load_treebank(system_input)
        system = replace(system, name=name or system.name)
        score, sentence_counts = _score_system(gold, system, embedder, worst_count)
        scores.append(score)
        counts.append(sentence_counts)
    if not scores:
        return []
    name_counts = Counter(score.system for score in scores if score.system != "-")
    names = [
        redact_argument(os.fspath(system_input)) if name_counts[score.system] > 1 else score.system
        for score, (_, system_input) in zip(scores, systems, strict=True)
    ]
    bootstrap = PairedBootstrap(counts, _compute_document_indices(gold), seed)
    return [
        replace(
            score,
            system=names[index],
            intervals=bootstrap.compute_intervals(index),
            differences=[
                difference
                for other_index, other_name in enumerate(names)
                if other_index != index
                for difference in bootstrap.compare_systems(index, other_index, other_name)
            ],
            resampled=bootstrap.unit,
        )
        for index, score in enumerate(scores)
    ]


def _compute_document_indices(gold: Treebank) -> Int64Array:
    """Return the index of each sentence's document. A sentence without one is its own."""
    keys = [
        sentence.id if document is None else f"{sentence.path}\0{document}"
        for sentence, document in zip(gold.sentences, gold.documents, strict=True)
    ]
    return intern_strings(keys)[0].astype(np.int64)


@merge_skipped_reports()
def align_parses(gold_input: TreebankInput, system_input: TreebankInput) -> tuple[Forest, Forest]:
    """Return the gold trees, and for each the system's tree over the same text."""
    gold = _load_treebank(gold_input)
    system, alignment, _ = _align_system(gold, _load_treebank(system_input))
    return gold.forest, _split_at_gold_boundaries(gold, system, alignment)[0]


def _load_treebank(treebank_input: TreebankInput) -> Treebank:
    treebank = read_treebank(treebank_input)
    log_rejected(treebank.rejected)
    return treebank


def _score_system(
    gold: Treebank, system: Treebank, embedder: Embedder, worst_count: int
) -> tuple[ParserScore, np.ndarray]:
    """Return the scores without intervals, and the result of `count_attachments`.

    The scores follow the CoNLL 2018 shared task: punctuation counts, and subtypes are ignored.
    """
    system, alignment, is_scored = _align_system(gold, system)
    gold_words = alignment.gold_word_indices
    is_aligned = gold_words >= 0
    # An unaligned head is incorrect. It maps to -2, because -1 is the head of a root.
    heads = np.append(np.where(is_aligned, gold_words, -2), -1)[system.heads]
    has_correct_head = is_aligned & (heads == gold.heads[gold_words])
    has_correct_relation = np.array(system.relations) == np.array(gold.relations)[gold_words]
    is_correct = has_correct_head & has_correct_relation
    parses, is_missing = _split_at_gold_boundaries(gold, system, alignment)
    gold_scored = ScoredWords(gold.sentence_indices, gold.relations)
    # Missing sentences count as system words, so omitting a tree never beats a wrong tree.
    is_missing_word = is_missing[gold.sentence_indices]
    # A word outside the gold text is counted with the preceding sentence.
    sentence_indices = np.maximum.accumulate(alignment.gold_sentence_indices).clip(0)
    system_scored = ScoredWords(
        np.append(sentence_indices[is_scored], gold.sentence_indices[is_missing_word]),
        [*compress(system.relations, is_scored), *compress(gold.relations, is_missing_word)],
    )
    gold_has_correct_head, gold_is_correct = np.zeros((2, len(gold.forms)), bool)
    gold_has_correct_head[gold_words[has_correct_head]] = True
    gold_is_correct[gold_words[is_correct]] = True
    counts = count_attachments(gold_scored, system_scored, gold_has_correct_head, gold_is_correct)
    uas, las, clas = compute_scores(counts.sum(axis=-1)).tolist()
    if is_missing.any():
        missing_count = format_count(int(is_missing.sum()), "gold sentence")
        _logger.warning("%s lacks %s", system.name, missing_count)
    edits = np.where(
        is_missing, gold.forest.tree_sizes, compute_edit_distances(gold.forest, parses)
    )
    vectors = embedder.embed_forest(Forest.concat([gold.forest, parses]))
    distances = np.linalg.norm(vectors[: len(parses)] - vectors[len(parses) :], axis=1)
    worst_sentences = []
    for index in np.lexsort([-distances, -edits])[:worst_count].tolist():
        if edits[index]:
            words = range(gold.offsets[index], gold.offsets[index + 1])
            wrong_forms = [gold.forms[word] for word in words if not gold_is_correct[word]]
            worst_sentences.append(
                ParsedSentence(
                    gold.sentences[index], int(edits[index]), float(distances[index]), wrong_forms
                )
            )
    score = ParserScore(
        system=system.name,
        sentences=len(parses),
        uas=uas,
        las=las,
        edits=float(edits.mean()),
        distance=float(distances.mean()),
        worst=worst_sentences,
        clas=clas,
        relations=score_relations(gold_scored, system_scored, gold_is_correct),
    )
    return score, counts


def _align_system(gold: Treebank, system: Treebank) -> tuple[Treebank, WordAlignment, BoolArray]:
    """Return `system` in gold order, its alignment, and a mask of the words to score.

    A system sentence that has no word in the gold text cannot be scored.
    """
    system, alignment = align_in_gold_order(gold, system)
    aligned_count = (alignment.gold_word_indices >= 0).sum()
    if aligned_count < _MIN_ALIGNED_WORD_FRACTION * min(len(gold.forms), len(system.forms)):
        raise TreeembedError(
            f"{system.name} is not a parse of the text of {gold.name}: "
            f"fewer than {_MIN_ALIGNED_WORD_FRACTION:.0%} of their words align"
        )
    is_in_gold = np.logical_or.reduceat(alignment.gold_sentence_indices >= 0, system.offsets[:-1])
    if not is_in_gold.all():
        extra_count = format_count(int((~is_in_gold).sum()), "sentence")
        _logger.warning("%s has %s that the gold trees lack; not scored", system.name, extra_count)
    return system, alignment, is_in_gold[system.sentence_indices]


def _split_at_gold_boundaries(
    gold: Treebank, system: Treebank, alignment: WordAlignment
) -> tuple[Forest, BoolArray]:
    """Return a system tree for each gold sentence, and a mask of the missing sentences.

    The dependent of an arc that crosses a boundary becomes a root. A missing sentence, which has no
    system word, becomes a single root node.
    """
    sentence_indices = alignment.gold_sentence_indices
    words = np.flatnonzero(sentence_indices >= 0)
    word_counts = np.bincount(sentence_indices[words], minlength=len(gold.sentences))
    offsets = compute_offsets(word_counts)
    positions = np.cumsum(sentence_indices >= 0) - 1 - offsets[sentence_indices]
    system_heads = system.heads[words]
    has_head = (system_heads >= 0) & (sentence_indices[system_heads] == sentence_indices[words])
    heads = np.where(has_head, positions[system_heads], -1)
    relations = [system.relations[word] for word in words]
    return build_forest_from_heads(offsets, heads, relations), word_counts == 0
