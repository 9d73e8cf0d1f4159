"""Grouping of rows into equivalence classes, whose rows compare identically with any other row.

Ten thousand copies of a function form one class, and cost one comparison.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from treeembed.clone_detection.nesting import iter_ancestors
from treeembed.clone_detection.tree_table import TreeTable
from treeembed.common.arrays import (
    BoolArray,
    Int64Array,
    UInt64Array,
    compute_offsets,
    concatenate_ranges,
    make_readonly_array,
)
from treeembed.config.specs import ClonesSpec
from treeembed.readers import languages
from treeembed.store.marks import mark_tests
from treeembed.token_index.overlap import TokenSets, compute_overlaps
from treeembed.trees.forest import Forest

# Tests share boilerplate, so the minimum overlap of two tests is higher by this amount.
_TEST_OVERLAP_MARGIN = 0.1
# Below this similarity, a pair's token overlap is discounted in proportion to its similarity.
_OVERLAP_DISCOUNT_SIMILARITY = 0.75
_SIZE_EPSILON = 1e-6
_OVERLAP_EPSILON = 1e-9
_MAX_INT32 = 2**31 - 1


@dataclass(frozen=True)
class PairScope:
    """Per-row attributes that determine which pairs are reported.

    Attributes:
        is_in_focus: True for a row of the input, or for a changed row with `changed_since`. At
            least one row of a pair must be in focus.
        is_new: True for a row that the baseline does not accept. At least one row must be new.
        origin_ids: The index of each row's side or source, which must differ within a pair. None
            if there is no such constraint.
    """

    is_in_focus: BoolArray
    is_new: BoolArray
    origin_ids: Int64Array | None

    def take(self, rows: Int64Array) -> "PairScope":
        origin_ids = None if self.origin_ids is None else self.origin_ids[rows]
        return PairScope(self.is_in_focus[rows], self.is_new[rows], origin_ids)

    def mark_pairs(self, first: Int64Array, second: Int64Array) -> BoolArray:
        """Return a mask of the pairs that are in scope."""
        is_in_scope = self.is_in_focus[first] | self.is_in_focus[second]
        is_in_scope &= self.is_new[first] | self.is_new[second]
        if self.origin_ids is not None:
            is_in_scope &= self.origin_ids[first] != self.origin_ids[second]
        return is_in_scope

    @property
    def is_anchor(self) -> BoolArray:
        """A small, cheaply computed set that contains at least one row of every pair in scope."""
        return self.is_new if self.is_in_focus.all() else self.is_in_focus


@dataclass(frozen=True)
class EquivalenceClasses:
    """The classes, by decreasing row count and then by fingerprint: a reproducible random order.

    Attributes:
        forest: One tree for each class.
        sizes: The node count of each class's tree.
        row_offsets: The offset of each class in `rows`.
        rows: Row indices into the tree table, grouped by class.
        fingerprint_ids: The dense id of each class's fingerprint.
        nesting_keys: Sorted `class_index << 32 | fingerprint_id` keys, one for each function of
            similar size that encloses a row of the class.
        token_sets: The tokens of each class.
        is_test: True for a class of test functions.
        partitions: Only classes with equal values are compared.
        scope: The scope, indexed by class.
        min_similarity: The similarity threshold.
        min_overlap: The token overlap threshold, or 0 if tokens are ignored.
    """

    forest: Forest
    sizes: Int64Array
    row_offsets: Int64Array
    rows: Int64Array
    fingerprint_ids: Int64Array
    nesting_keys: Int64Array
    token_sets: TokenSets
    is_test: BoolArray
    partitions: Int64Array
    scope: PairScope
    min_similarity: float
    min_overlap: float

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def row_counts(self) -> Int64Array:
        return np.diff(self.row_offsets)

    @property
    def first_rows(self) -> Int64Array:
        return self.rows[self.row_offsets[:-1]]

    def get_rows(self, class_index: int) -> list[int]:
        return self.rows[self.row_offsets[class_index] : self.row_offsets[class_index + 1]].tolist()

    def compute_size_ranges(self, class_indices: Int64Array) -> Int64Array:
        """Return the minimum and maximum node count of a clone of each class, as two columns."""
        sizes = self.sizes[class_indices]
        min_sizes = np.ceil(sizes * self.min_similarity - _SIZE_EPSILON)
        max_sizes = np.minimum(sizes / self.min_similarity + _SIZE_EPSILON, _MAX_INT32)
        return np.column_stack([min_sizes, max_sizes]).astype(np.int64)

    def compute_thresholds(self, first: Int64Array, second: Int64Array) -> NDArray[np.float64]:
        """Return the minimum similarity of each pair, or infinity if another filter rejects it."""
        is_eligible = (first != second) & self.scope.mark_pairs(first, second)
        is_eligible &= self.partitions[first] == self.partitions[second]
        if len(self.nesting_keys):
            for inner, outer in ((first, second), (second, first)):
                keys = inner << 32 | self.fingerprint_ids[outer]
                indices = self.nesting_keys.searchsorted(keys)
                is_eligible &= self.nesting_keys.take(indices, mode="clip") != keys
        thresholds = np.full(len(first), self.min_similarity)
        if self.min_overlap:
            is_test_pair = self.is_test[first] & self.is_test[second]
            test_min_overlap = min(self.min_overlap + _TEST_OVERLAP_MARGIN, 1)
            min_overlaps = np.where(is_test_pair, test_min_overlap, self.min_overlap)
            overlaps = compute_overlaps(self.token_sets, first, second)
            ratios = min_overlaps / overlaps.clip(_OVERLAP_EPSILON)
            ratios[self.fingerprint_ids[first] == self.fingerprint_ids[second]] = 0
            is_eligible &= ratios <= 1 + _OVERLAP_EPSILON
            thresholds = np.maximum(thresholds, _OVERLAP_DISCOUNT_SIMILARITY * ratios)
        return np.where(is_eligible, thresholds, np.inf)


class RowFlags(NamedTuple):
    """Per-row flags of a tree table. At most one of the last three is set, and excludes the row."""

    is_code: BoolArray
    is_test: BoolArray
    is_skipped_test: BoolArray
    is_small: BoolArray
    lacks_words: BoolArray


def classify_rows(tree_table: TreeTable, spec: ClonesSpec) -> RowFlags:
    metadata = tree_table.metadata
    is_code = pc.is_in(metadata["language"], pa.array(languages.LANGUAGE_NAMES)).to_numpy()
    is_test = mark_tests(metadata)
    is_skipped_test = is_test & spec.skip_tests
    min_sizes = np.where(is_code, *spec.min_node_counts)
    is_small = (tree_table.get_column("size") < min_sizes) & ~is_skipped_test
    lacks_words = np.zeros(len(tree_table), bool)
    if spec.dedup and spec.overlap_threshold:
        lacks_words = metadata["lacks_words"].to_numpy() & ~is_small
    return RowFlags(is_code, is_test, is_skipped_test, is_small, lacks_words)


def build_equivalence_classes(
    tree_table: TreeTable,
    enclosing_rows: Int64Array,
    scope: PairScope,
    row_flags: RowFlags,
    spec: ClonesSpec,
) -> EquivalenceClasses | None:
    """Group the rows that `row_flags` does not exclude. Return None if there are none."""
    sizes = tree_table.get_column("size").astype(np.int64)
    rows = np.flatnonzero(~(row_flags.is_skipped_test | row_flags.is_small | row_flags.lacks_words))
    if not len(rows):
        return None
    min_overlap = spec.overlap_threshold if tree_table.has_text else 0.0
    # If tokens are ignored, equal trees form one class regardless of their text.
    fingerprints = tree_table.get_column("fingerprint" if min_overlap else "shape")
    fingerprint_ids = np.unique(fingerprints, return_inverse=True)[1]
    is_test = row_flags.is_test if min_overlap else np.zeros(len(tree_table), bool)
    partitions = _assign_partitions(tree_table, spec)

    # A function is not a clone of one that encloses it, so those of similar size split a class.
    nested_rows = [rows[:0]]
    ancestor_ids = [rows[:0]]
    ancestor_hashes = np.zeros(len(tree_table), np.uint64)
    for indices, ancestors in iter_ancestors(enclosing_rows, rows):
        min_sizes = sizes[ancestors] * spec.similarity_threshold - _SIZE_EPSILON
        has_similar_size = sizes[rows[indices]] >= min_sizes
        if not has_similar_size.any():
            break
        inner_rows = rows[indices[has_similar_size]]
        outer_rows = ancestors[has_similar_size]
        nested_rows.append(inner_rows)
        ancestor_ids.append(fingerprint_ids[outer_rows])
        ancestor_hashes[inner_rows] = (
            ancestor_hashes[inner_rows] * np.uint64(31) + fingerprints[outer_rows]
        )

    origin_keys = [] if scope.origin_ids is None else [scope.origin_ids]
    packed_flags = scope.is_in_focus + 2 * scope.is_new + 4 * is_test
    rows, row_offsets = _group_rows(
        rows, [*origin_keys, partitions, packed_flags, ancestor_hashes, fingerprints]
    )
    first_rows = rows[row_offsets[:-1]]
    class_indices = np.zeros(len(tree_table), np.int64)
    class_indices[rows] = np.repeat(np.arange(len(first_rows)), np.diff(row_offsets))
    nesting_keys = class_indices[np.concatenate(nested_rows)] << 32 | np.concatenate(ancestor_ids)
    return EquivalenceClasses(
        forest=tree_table.build_forest(first_rows),
        sizes=make_readonly_array(sizes[first_rows], np.int64),
        row_offsets=row_offsets,
        rows=rows,
        fingerprint_ids=fingerprint_ids[first_rows],
        nesting_keys=np.unique(nesting_keys),
        token_sets=TokenSets.from_hashes(
            tree_table.get_tokens(first_rows), sizes[first_rows], row_flags.is_code[first_rows]
        ),
        is_test=is_test[first_rows],
        partitions=partitions[first_rows],
        scope=scope.take(first_rows),
        min_similarity=spec.similarity_threshold,
        min_overlap=min_overlap,
    )


def _assign_partitions(tree_table: TreeTable, spec: ClonesSpec) -> Int64Array:
    """Partition by language for `dedup`, and into files and other trees for `against`."""
    if spec.dedup:
        language_names = tree_table.metadata["language"]
        indices = pc.index_in(language_names, language_names.unique().sort())
        return indices.to_numpy().astype(np.int64)
    if spec.against:
        return tree_table.get_column("is_file").astype(np.int64)
    return np.zeros(len(tree_table), np.int64)


def _group_rows(
    rows: Int64Array, keys: list[Int64Array | UInt64Array]
) -> tuple[Int64Array, Int64Array]:
    """Return `rows` grouped by equal `keys`, and the group offsets.

    Groups are sorted by decreasing size, and then by the last key.
    """
    rows = rows[np.lexsort([key[rows] for key in keys])]
    is_boundary = np.any([key[rows[1:]] != key[rows[:-1]] for key in keys], axis=0)
    starts = np.flatnonzero(np.append(True, is_boundary))
    counts = np.diff(starts, append=len(rows))
    order = np.argsort(-counts, kind="stable")
    return rows[concatenate_ranges(starts[order], counts[order])], compute_offsets(counts[order])
