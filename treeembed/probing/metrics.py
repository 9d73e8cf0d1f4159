"""Metrics for predicted distances between words, as defined by Hewitt and Manning."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from numba import njit
from scipy import stats

from treeembed.common.arrays import BoolArray, Int64Array
from treeembed.loading.treebank import Treebank
from treeembed.probing.sentences import SentenceBatch
from treeembed.results.probing import RelationDistance

# Maps word indices of shape (sentence, word) to distances of shape (sentence, word, word).
DistancePredictor = Callable[[Int64Array], np.ndarray]
_SPEARMAN_WORD_COUNTS = range(5, 51)
_MIN_SENTENCES_PER_RELATION = 5


def predict_chain_distances(word_indices: Int64Array) -> np.ndarray:
    """Return the path lengths in the tree that attaches each word to the next."""
    return np.abs(word_indices[:, :, None] - word_indices[:, None, :]).astype(np.float32)


@njit(cache=True, nogil=True)
def compute_spanning_tree(distances: np.ndarray, is_word: BoolArray, root: int) -> Int64Array:
    """Return the heads in the minimum spanning tree of the `is_word` nodes, by Prim's algorithm.

    Every other node is attached as a leaf to its nearest node of that tree.
    """
    heads = np.full(len(distances), root)
    heads[root] = -1
    min_distances = distances[root].copy()
    is_pending = np.ones(len(distances), np.bool_)
    is_pending[root] = False
    while (is_pending & is_word).any():
        node = np.argmin(np.where(is_pending & is_word, min_distances, np.inf))
        is_pending[node] = False
        for other in range(len(distances)):
            if is_pending[other] and distances[node, other] < min_distances[other]:
                heads[other] = node
                min_distances[other] = distances[node, other]
    return heads


def score_distances(
    treebank: Treebank, batches: Sequence[SentenceBatch], predict_distances: DistancePredictor
) -> tuple[float, float | None]:
    """Return UUAS, which excludes punctuation, and Spearman's correlation.

    The correlation is between a word's gold and predicted distances to the words of its sentence.
    It is averaged over words, then over the sentences of each length, then over lengths 5 to 50.
    """
    is_treebank_word = np.array(treebank.relations) != "punct"
    correct_edge_count = gold_edge_count = 0
    correlations_by_length = defaultdict(list)
    for batch in batches:
        predictions = predict_distances(batch.word_indices)
        for predicted, gold, is_word in zip(
            predictions, batch.path_lengths, is_treebank_word[batch.word_indices], strict=True
        ):
            heads = compute_spanning_tree(predicted, is_word, int(is_word.argmax()))
            is_gold_edge = gold[np.arange(len(heads)), heads] == 1
            correct_edge_count += (is_gold_edge & is_word & (heads >= 0)).sum()
            gold_edge_count += (gold[np.ix_(is_word, is_word)] == 1).sum() // 2
        word_count = batch.word_indices.shape[1]
        if word_count in _SPEARMAN_WORD_COUNTS:
            correlations = _compute_spearman(predictions, batch.path_lengths)
            correlations_by_length[word_count].extend(correlations.mean(1))
    means = [np.mean(values) for values in correlations_by_length.values()]
    uuas = float(correct_edge_count / max(gold_edge_count, 1))
    return uuas, float(np.mean(means)) if means else None


def _compute_spearman(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return Spearman's correlation along the last axis."""
    mean_rank = (a.shape[-1] + 1) / 2
    ranks_a = stats.rankdata(a, axis=-1) - mean_rank
    ranks_b = stats.rankdata(b, axis=-1) - mean_rank
    norms = np.sqrt((ranks_a * ranks_a).sum(-1) * (ranks_b * ranks_b).sum(-1)).clip(1e-9)
    return (ranks_a * ranks_b).sum(-1) / norms


def aggregate_by_relation(
    treebank: Treebank, word_indices: Int64Array, squared_distances: np.ndarray
) -> list[RelationDistance]:
    """Return the mean of `squared_distances` for each relation, in ascending order.

    The sampling unit of the confidence intervals is the sentence. Rare relations are omitted.
    """
    relations = np.array(treebank.relations)[word_indices]
    sentence_indices = treebank.sentence_indices[word_indices]
    results = []
    for relation in np.unique(relations).tolist():
        has_relation = relations == relation
        values = squared_distances[has_relation]
        clusters = np.unique(sentence_indices[has_relation], return_inverse=True)[1]
        residuals = np.bincount(clusters, values - values.mean())
        sentence_count = len(residuals)
        if sentence_count < _MIN_SENTENCES_PER_RELATION:
            continue
        total_variance = (residuals**2).sum() * sentence_count / (sentence_count - 1)
        standard_error = np.sqrt(total_variance) / len(values)
        mean = float(values.mean())
        margin = float(stats.t.ppf(0.975, sentence_count - 1) * standard_error)
        results.append(RelationDistance(relation, len(values), mean, mean - margin, mean + margin))
    return sorted(results, key=lambda result: result.mean)
