"""Recognition of sets that are translations of each other, and the pairing of their sentences."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from treeembed.common.arrays import BoolArray, Int64Array, UInt64Array, hash_splitmix64
from treeembed.comparison.documents import hash_strings, is_valid
from treeembed.comparison.tree_sample import TreeSample, TreeSet
from treeembed.readers import brackets, conllu, records

NO_ALIGNMENT_REASON = (
    "the sets share no parallel_id, and no sent_ids whose sentences correspond in length"
)
_SENTENCE_LANGUAGES = (conllu.LANGUAGE, brackets.LANGUAGE, records.LANGUAGE)
# Universal Dependencies starts some ids with the language, as in `sv_lines-ud-dev-doc1-3177`.
_LANGUAGE_PREFIX = r"^[a-z]{2,3}_([a-z]+-ud-)"
_NEIGHBOR_COUNT = 5
_MIN_LENGTH_CORRELATION = 0.4
_MIN_CORRELATION_Z_SCORE = 3.3
# Sets that share this fraction of the smaller one's sentences have a common source.
_MIN_OVERLAP = 0.1
# The id of a tree that has none.
_NO_ID = np.uint64(0)


class Alignment:
    """The ids by which the sentences of each pair of `sets` correspond.

    A shared `parallel_id` is sufficient. Unrelated treebanks can share sent_ids such as `dev-s1`,
    so those count only if the sentences' lengths correlate, as those of translations do.

    Args:
        sets: The sets, whose pools are aligned.
        trusts_ids: Also accept shared sent_ids if their lengths are equal, or constant in one set.

    Attributes:
        is_aligned: A symmetric matrix over the sets.
    """

    def __init__(self, sets: Sequence[TreeSet], trusts_ids: bool = False) -> None:
        self._sets = sets
        file_orders = [tree_set.pool.sort_by_location() for tree_set in sets]
        pools = [(tree_set.pool, order) for tree_set, order in zip(sets, file_orders, strict=True)]
        parallel_ids = [_hash_ids(pool.rows["parallel_id"], order) for pool, order in pools]
        sentence_ids = [_hash_ids(_get_sentence_ids(pool), order) for pool, order in pools]
        by_parallel_id = _count_shared_ids(parallel_ids) > 0
        residuals = [_compute_length_residuals(pool, order) for pool, order in pools]
        by_sentence_id = _find_correlated_sets(sentence_ids, residuals)
        if trusts_ids:
            lengths = [tree_set.pool.forest.tree_sizes for tree_set in sets]
            by_sentence_id |= _find_consistent_sets(sentence_ids, lengths)
        by_sentence_id &= ~by_parallel_id
        is_other = ~np.eye(len(sets), dtype=bool)
        self._id_kinds = [
            ("parallel_id", parallel_ids, by_parallel_id & is_other),
            ("name", sentence_ids, by_sentence_id & is_other),
        ]
        self.is_aligned: BoolArray = (by_parallel_id | by_sentence_id) & is_other

    def match_sentences(self, a: int, b: int) -> tuple[list[str], Int64Array, Int64Array]:
        """Return the ids that the aligned sets `a` and `b` share, and their pool indices."""
        column, ids, _ = next(kind for kind in self._id_kinds if kind[2][a, b])
        shared_ids, indices_a, indices_b = np.intersect1d(ids[a], ids[b], return_indices=True)
        indices_a, indices_b = indices_a[shared_ids != _NO_ID], indices_b[shared_ids != _NO_ID]
        return self._sets[a].pool.rows[column].take(indices_a).to_pylist(), indices_a, indices_b

    def unify_keys(self) -> list[TreeSet]:
        """Return the sets with one key for all translations of a sentence.

        Sampling then treats translations like copies, and never compares one with another.
        """
        keys = [tree_set.pool.keys for tree_set in self._sets]
        links = [(ids, is_aligned) for _, ids, is_aligned in self._id_kinds]
        for ids, is_linked in [self._link_overlapping_sets(), *links]:
            for members in _list_components(is_linked):
                member_ids = np.concatenate([ids[member] for member in members])
                member_keys = np.concatenate([keys[member] for member in members])
                unique_ids, groups = np.unique(member_ids, return_inverse=True)
                min_keys = np.full(len(unique_ids), np.iinfo(np.uint64).max)
                np.minimum.at(min_keys, groups, member_keys)
                new_keys = np.where(member_ids == _NO_ID, member_keys, min_keys[groups])
                offsets = np.cumsum([len(keys[member]) for member in members])[:-1]
                for member, set_keys in zip(members, np.split(new_keys, offsets), strict=True):
                    keys[member] = set_keys
        return list(map(_replace_keys, self._sets, keys))

    def _link_overlapping_sets(self) -> tuple[list[UInt64Array], BoolArray]:
        """Return ids by content, and the pairs of sets in which equal content is no coincidence.

        The key of a short sentence includes its name, which can differ between two copies.
        """
        pools = [tree_set.pool for tree_set in self._sets]
        counts = _count_shared_ids([pool.keys for pool in pools])
        min_sizes = np.minimum.outer(counts.diagonal(), counts.diagonal())
        is_linked = (counts > _MIN_OVERLAP * min_sizes) & (counts < min_sizes)
        ids = [pool.keys for pool in pools]
        for index in np.flatnonzero(is_linked.any(axis=1)).tolist():
            digests = [digest.hex() for digest in pools[index].get_plain_forest().compute_digests()]
            texts = pools[index].rows["text"].fill_null("")
            contents = pc.binary_join_element_wise(texts, pa.array(digests), "")
            ids[index] = _hash_ids(contents, pools[index].sort_by_location())
        return ids, is_linked


def _replace_keys(tree_set: TreeSet, keys: UInt64Array) -> TreeSet:
    pool = tree_set.pool
    documents = np.where(pool.documents == pool.keys, keys, pool.documents)
    return replace(tree_set, pool=replace(pool, keys=keys, documents=documents))


def _list_components(is_linked: BoolArray) -> list[list[int]]:
    """Return the connected components that have at least two sets."""
    if not is_linked.any():
        return []
    from scipy.sparse.csgraph import connected_components

    _, labels = connected_components(is_linked, directed=False)
    shared_labels = np.flatnonzero(np.bincount(labels) > 1)
    return [np.flatnonzero(labels == label).tolist() for label in shared_labels]


def _get_sentence_ids(pool: TreeSample) -> pa.ChunkedArray:
    is_sentence = pc.is_in(pool.rows["language"], pa.array(_SENTENCE_LANGUAGES))
    names = pc.replace_substring_regex(pool.rows["name"], _LANGUAGE_PREFIX, r"\1")
    return pc.if_else(is_sentence, names, pa.scalar(None, pa.string()))


def _hash_ids(ids: pa.ChunkedArray, file_order: Int64Array) -> UInt64Array:
    """Return a distinct hash for each occurrence of each of `ids`, and `_NO_ID` for a null."""
    hashes = hash_strings(ids)
    order = file_order[np.argsort(hashes[file_order], kind="stable")]
    occurrences = np.arange(len(order)) - hashes[order].searchsorted(hashes[order])
    hashes[order] = hash_splitmix64(hashes[order] + occurrences.astype(np.uint64))
    return np.where(is_valid(ids), hashes, _NO_ID)


def _compute_length_residuals(pool: TreeSample, file_order: Int64Array) -> np.ndarray:
    """Return each log length minus the median of its neighbors in the file.

    This removes trends, which would correlate any two files that are sorted by length.
    """
    residuals = np.zeros(len(pool))
    if len(pool):
        lengths = np.log(pool.forest.tree_sizes[file_order])
        padded = np.pad(lengths, _NEIGHBOR_COUNT, "edge")
        windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * _NEIGHBOR_COUNT + 1)
        residuals[file_order] = lengths - np.median(windows, axis=1)
    return residuals


def _build_id_matrix(ids: Sequence[UInt64Array], values: Sequence[np.ndarray]) -> sparse.csr_array:
    """Return `values` as a matrix of shape (set, id)."""
    all_ids = np.concatenate(ids)
    has_id = all_ids != _NO_ID
    rows = np.repeat(np.arange(len(ids)), list(map(len, ids)))[has_id]
    unique_ids, columns = np.unique(all_ids[has_id], return_inverse=True)
    shape = len(ids), len(unique_ids)
    return sparse.csr_array((np.concatenate(values)[has_id], (rows, columns)), shape=shape)


def _count_shared_ids(ids: Sequence[UInt64Array]) -> np.ndarray:
    presence = _build_id_matrix(ids, [np.ones(len(set_ids)) for set_ids in ids])
    return (presence @ presence.T).toarray()


def _sum_shared_products(
    ids: Sequence[UInt64Array], values: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sums of 1, of x * x and of x * y over the shared ids of each pair of sets."""
    matrix = _build_id_matrix(ids, values)
    presence = matrix.copy()
    presence.data[:] = 1
    return (
        (presence @ presence.T).toarray(),
        (matrix.power(2) @ presence.T).toarray(),
        (matrix @ matrix.T).toarray(),
    )


def _find_correlated_sets(ids: Sequence[UInt64Array], residuals: Sequence[np.ndarray]) -> BoolArray:
    """Mark the pairs of sets whose `residuals` correlate over their shared `ids`."""
    counts, squares, products = _sum_shared_products(ids, residuals)
    scales = np.sqrt(squares * squares.T)
    correlations = products / np.where(scales > 0, scales, np.inf)
    z_scores = np.arctanh(correlations.clip(0, 1 - 1e-9)) * np.sqrt((counts - 3).clip(0))
    return (correlations > _MIN_LENGTH_CORRELATION) & (z_scores > _MIN_CORRELATION_Z_SCORE)


def _find_consistent_sets(ids: Sequence[UInt64Array], lengths: Sequence[Int64Array]) -> BoolArray:
    """Mark the pairs of sets that share `ids`, and whose `lengths` are no evidence against them."""
    counts, squares, products = _sum_shared_products(ids, lengths)
    is_constant = np.array([len(np.unique(set_lengths)) == 1 for set_lengths in lengths])
    is_equal = squares + squares.T == 2 * products
    return (counts > 0) & (is_equal | is_constant | is_constant[:, None])
