"""The sample size of each length stratum, and the sets that are too small to be compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from treeembed.common.arrays import Int64Array, compute_offsets, concatenate_ranges, hash_splitmix64
from treeembed.common.errors import TreeembedError
from treeembed.common.formatting import format_count
from treeembed.comparison.tree_sample import TreeSample, TreeSet
from treeembed.config.specs import CompareSpec

_MIN_SAMPLE_TREES = 10
# Each length up to this is a stratum. Greater lengths are binned geometrically.
_MAX_UNBINNED_LENGTH = 40
_BIN_GROWTH_FACTOR = 1.05
_MAX_SETS_FOR_LARGE_TEST = 5
_MAX_TEST_TREES = 10_000
_MAX_TEST_TREES_FOR_MANY_SETS = 1000
_MAX_LISTED_REASONS = 3


@dataclass(frozen=True)
class SamplingDesign:
    """A stratified sampling plan that all sets share.

    Attributes:
        set_indices: The sets that are compared.
        is_matched: Whether the samples are stratified by length. Otherwise there is one stratum.
        quotas: For each stratum, the tree count of each of the two disjoint halves of a trial.
        matchable_tree_count: The sum over strata of the smallest tree count of any set.
        max_test_size: The number of trees from each set for the permutation test.
        excluded_sets: The reason for each excluded set, by name.
    """

    set_indices: list[int]
    is_matched: bool
    quotas: Int64Array
    matchable_tree_count: int
    max_test_size: int
    trial_count: int
    seed: int
    excluded_sets: dict[str, str]

    @property
    def sample_size(self) -> int:
        return int(self.quotas.sum())

    def draw_halves(self, pool: TreeSample, trial: int, by_document: bool = True) -> Int64Array:
        """Return two rows of indices into `pool`: a random sample from each half of its documents.

        Each stratum is cut into two equal parts in a random order of the documents, so at most one
        document is in both. The order depends only on the keys. So one set's first half and another
        set's second half are disjoint to the same degree as the halves of one set, even if the sets
        share documents or sentences.
        """
        strata = assign_strata(pool.forest.tree_sizes, self.is_matched)
        counts = np.bincount(strata, minlength=len(self.quotas))
        offsets = compute_offsets(counts)
        sort_keys: list[np.ndarray] = [hash_splitmix64(pool.keys, self.seed, trial), strata]
        if by_document and not np.array_equal(pool.documents, pool.keys):
            document_hashes = hash_splitmix64(pool.documents, self.seed, trial)
            ranks = np.argsort(np.lexsort([sort_keys[0], document_hashes, strata]))
            sort_keys.insert(1, ranks >= (offsets[:-1] + counts // 2)[strata])
        offsets = offsets[: len(self.quotas) + 1]
        first_half = concatenate_ranges(offsets[:-1], self.quotas)
        second_half = concatenate_ranges(offsets[1:] - self.quotas, self.quotas)
        return np.lexsort(sort_keys)[[first_half, second_half]]

    def draw_test_sample(self, pool: TreeSample) -> Int64Array:
        """Return indices into `pool`. Sets that share sentences select the same ones."""
        return np.argsort(hash_splitmix64(pool.keys, self.seed), kind="stable")[
            : self.max_test_size
        ]

    def compute_weights(self, tree_sizes: Int64Array) -> np.ndarray:
        """Return tree weights under which `tree_sizes` has the distribution of a sample."""
        strata = assign_strata(tree_sizes, self.is_matched)
        quotas = np.pad(self.quotas, (0, strata.max() + 1))
        return quotas[strata] / np.bincount(strata)[strata] / self.sample_size


class _SetSelection(NamedTuple):
    set_indices: list[int]
    excluded_sets: dict[str, str]


def assign_strata(sizes: Int64Array, is_matched: bool) -> Int64Array:
    """Return the length stratum of each tree size, or 0 for all unless `is_matched`."""
    if not is_matched:
        return np.zeros(len(sizes), np.int64)
    bins = np.ceil(np.log(sizes / _MAX_UNBINNED_LENGTH) / np.log(_BIN_GROWTH_FACTOR))
    strata = np.where(sizes > _MAX_UNBINNED_LENGTH, _MAX_UNBINNED_LENGTH + bins, sizes)
    return strata.astype(np.int64)


def create_sampling_design(
    sets: Sequence[TreeSet], spec: CompareSpec, is_matched: bool
) -> SamplingDesign:
    """Choose one sample size for all pairs, and exclude the sets that would reduce it too much."""
    strata_by_set = [
        assign_strata(tree_set.pool.forest.tree_sizes, is_matched=True) for tree_set in sets
    ]
    stratum_count = 1 + max(strata.max(initial=1) for strata in strata_by_set)
    length_counts = np.array(
        [np.bincount(strata, minlength=stratum_count) for strata in strata_by_set]
    )
    counts = length_counts if is_matched else length_counts.sum(axis=1, keepdims=True)
    target_size = spec.requested_sample_size or max(len(tree_set.pool) for tree_set in sets) // 2
    set_indices, excluded_sets = _select_sets(sets, counts, target_size, spec, is_matched)

    matchable_counts = counts[set_indices].min(0)
    max_size = int((matchable_counts // 2).sum())
    if max_size < (spec.sample if isinstance(spec.sample, int) else _MIN_SAMPLE_TREES):
        remedy = "omit `match_lengths`"
        if max_size > 1:
            remedy = f"set `sample={max_size}`, or {remedy}"
        raise TreeembedError(
            "the sets share too few lengths: length-matched samples are limited to "
            f"{format_count(max_size, 'tree')}; {remedy}"
        )

    max_test_size = _MAX_TEST_TREES if spec.metric == "embedding" else 2 * target_size
    if len(set_indices) > _MAX_SETS_FOR_LARGE_TEST:
        max_test_size = min(max_test_size, _MAX_TEST_TREES_FOR_MANY_SETS)
    quotas = _scale_counts(matchable_counts // 2, target_size)
    return SamplingDesign(
        set_indices=set_indices,
        is_matched=is_matched,
        quotas=quotas,
        matchable_tree_count=int(matchable_counts.sum()),
        max_test_size=min(max_test_size, _MAX_TEST_TREES),
        trial_count=spec.get_trial_count(int(quotas.sum())),
        seed=spec.seed,
        excluded_sets=excluded_sets,
    )


def _select_sets(
    sets: Sequence[TreeSet],
    counts: Int64Array,
    target_size: int,
    spec: CompareSpec,
    is_matched: bool,
) -> _SetSelection:
    """Exclude the sets with too few trees. `counts` has the shape (set, stratum)."""
    half_sizes = np.array([len(tree_set.pool) // 2 for tree_set in sets])
    if isinstance(spec.sample, int):
        min_size = spec.sample
    else:
        median_size = np.sort(half_sizes)[(len(sets) - 1) // 2]
        min_size = max(_MIN_SAMPLE_TREES, min(target_size, median_size) // 4)
    set_indices = np.flatnonzero(half_sizes >= min_size).tolist()
    excluded_sets = {
        tree_set.name: (
            f"it has {tree_set.tree_count:,} trees, and two disjoint samples need {2 * min_size:,}"
        )
        for tree_set, half_size in zip(sets, half_sizes, strict=True)
        if half_size < min_size
    }
    if is_matched and not isinstance(spec.sample, int) and set_indices:
        min_size = max(_MIN_SAMPLE_TREES, min(target_size, half_sizes[set_indices].min()) // 10)
    while len(set_indices) > 2 and (counts[set_indices].min(0) // 2).sum() < min_size:
        excluded_index = set_indices.pop(_find_limiting_set(counts[set_indices] // 2))
        excluded_sets[sets[excluded_index].name] = (
            f"it has too few trees of the other sets' lengths for samples of {min_size:,}"
        )
    if len(set_indices) < 2:
        reasons = [f"{name}: {reason}" for name, reason in excluded_sets.items()]
        details = "; ".join(reasons[:_MAX_LISTED_REASONS]) or "got one"
        raise TreeembedError(f"compare needs two sets that are large enough; {details}")
    return _SetSelection(set_indices, excluded_sets)


def _find_limiting_set(counts: Int64Array) -> int:
    """Return the row of `counts` that has the smallest overlap with the median length histogram."""
    return int(np.minimum(counts, np.median(counts, axis=0)).sum(axis=1).argmin())


def _scale_counts(counts: Int64Array, max_total: int) -> Int64Array:
    """Reduce `counts` proportionally so that their sum is at most `max_total`."""
    if counts.sum() <= max_total:
        return counts
    return np.diff(compute_offsets(counts) * max_total // counts.sum())
