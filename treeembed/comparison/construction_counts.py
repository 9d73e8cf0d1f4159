"""The construction counts of a whole set, and their overdispersion between documents."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from treeembed.common.arrays import Int64Array, UInt64Array, hash_splitmix64
from treeembed.comparison.constructions import Occurrences, extract_constructions
from treeembed.comparison.tree_sample import TreeSample
from treeembed.store.rows import split_hashes

# Documents are hashed into this many clusters, so memory does not grow with their number. Clusters
# of independent documents are independent too.
_CLUSTER_COUNT = 4096
_PREFERRED_EXAMPLE_NODES = 9
_TIE_BREAKER_BITS = 40
# Of one occurrence of a construction: the lowest `rank` is the example.
_EXAMPLE_DTYPE = np.dtype([("rank", "i8"), ("tree", "i8"), ("node", "i8"), ("kind", "i8")])


class ConstructionCounts(NamedTuple):
    """The statistics of one set. Each array has one element per construction.

    Attributes:
        names: The names of the constructions.
        counts: The occurrences in the whole set.
        tree_counts: The trees with at least one occurrence.
        weighted_counts: `counts` under the tree weights.
        dispersions: The variance of a weighted count between documents, divided by the count.
        examples: The `kind`, the `tree` index in the set, and the `node` index in that tree.
        node_count: The nodes of the trees with a positive weight. Their weighted count is equal.
        min_dispersion: The dispersion that the weights alone cause. Without weights it is 1.
        effective_document_count: Kish's effective number of documents.
    """

    names: pa.Array
    counts: Int64Array
    tree_counts: Int64Array
    weighted_counts: np.ndarray
    dispersions: np.ndarray
    examples: np.ndarray
    node_count: int
    min_dispersion: float
    effective_document_count: float


def count_constructions(batches: Iterable[TreeSample], weights: np.ndarray) -> ConstructionCounts:
    """Count the constructions of `batches`, with one of `weights` for each of their trees."""
    counter = _ConstructionCounter()
    for batch in batches:
        counter.add_batch(batch, weights[counter.tree_count :][: len(batch.forest)])
    return counter.compute_counts()


class _ConstructionCounter:
    def __init__(self) -> None:
        self.tree_count = 0
        self._entry_by_name: dict[str, int] = {}
        # Raw occurrences, and trees with an occurrence.
        self._counts = np.zeros((0, 2), np.int64)
        self._examples = np.zeros(0, _EXAMPLE_DTYPE)
        self._cluster_counts = sparse.csr_array((0, _CLUSTER_COUNT))
        self._cluster_sizes = np.zeros(_CLUSTER_COUNT)
        self._node_count = 0
        self._squared_weight_sum = 0.0

    def add_batch(self, batch: TreeSample, weights: np.ndarray) -> None:
        tree_sizes = batch.forest.tree_sizes
        occurrences = extract_constructions(batch.forest, batch.rows["language"])
        entries = self._register_names(occurrences.names)
        entry_count = len(self._entry_by_name)
        by_tree = sparse.csr_array(
            (np.ones(len(entries)), (entries, occurrences.trees)), (entry_count, len(tree_sizes))
        )
        self._counts[:, 0] += np.bincount(entries, minlength=entry_count)
        self._counts[:, 1] += np.diff(by_tree.indptr)
        clusters = (hash_splitmix64(batch.documents) % np.uint64(_CLUSTER_COUNT)).astype(np.int64)
        memberships = sparse.csr_array(
            (weights, (np.arange(len(clusters)), clusters)), (len(clusters), _CLUSTER_COUNT)
        )
        self._cluster_counts += by_tree @ memberships
        self._cluster_sizes += tree_sizes @ memberships
        self._node_count += int(tree_sizes[weights > 0].sum())
        self._squared_weight_sum += float(weights**2 @ tree_sizes)
        self._update_examples(batch, occurrences, entries)
        self.tree_count += len(tree_sizes)

    def _register_names(self, names: pa.DictionaryArray) -> Int64Array:
        """Return the entry of each of `names`, and extend the arrays for new entries."""
        entries = [
            self._entry_by_name.setdefault(name, len(self._entry_by_name))
            for name in names.dictionary.to_pylist()
        ]
        new_count = len(self._entry_by_name) - len(self._counts)
        self._counts = np.pad(self._counts, [(0, new_count), (0, 0)])
        new_examples = np.zeros(new_count, _EXAMPLE_DTYPE)
        new_examples["rank"] = np.iinfo(np.int64).max
        self._examples = np.concatenate([self._examples, new_examples])
        self._cluster_counts.resize((len(self._entry_by_name), _CLUSTER_COUNT))
        return np.array(entries, np.int64)[names.indices.to_numpy()]

    def _update_examples(
        self, batch: TreeSample, occurrences: Occurrences, entries: Int64Array
    ) -> None:
        forest, trees = batch.forest, occurrences.trees
        nodes = occurrences.nodes - forest.offsets[trees]
        # Break ties pseudo-randomly, or one sentence would be the example of every construction.
        tree_keys: UInt64Array = split_hashes(batch.rows["id"])[:, 0]
        tie_breakers = hash_splitmix64(tree_keys[trees] + (nodes << 3).astype(np.uint64))
        tie_breakers >>= np.uint64(64 - _TIE_BREAKER_BITS)
        size_penalties = np.abs(forest.tree_sizes - _PREFERRED_EXAMPLE_NODES)[trees]
        ranks = size_penalties << _TIE_BREAKER_BITS | tie_breakers.view(np.int64)
        np.minimum.at(self._examples["rank"], entries, ranks)
        is_best = ranks == self._examples["rank"][entries]
        best_entries = entries[is_best]
        self._examples["tree"][best_entries] = self.tree_count + trees[is_best]
        self._examples["node"][best_entries] = nodes[is_best]
        self._examples["kind"][best_entries] = occurrences.kinds[is_best]

    def compute_counts(self) -> ConstructionCounts:
        weight_sum = self._cluster_sizes.sum()
        scale = self._node_count / weight_sum
        cluster_counts = self._cluster_counts * scale
        totals = cluster_counts.sum(axis=1)
        shares = self._cluster_sizes / weight_sum
        # The sandwich estimator, with each squared residual corrected for its cluster's leverage.
        corrections = 1 / (1 - shares).clip(1e-9)
        variances = (
            cluster_counts.power(2) @ corrections
            - 2 * totals * (cluster_counts @ (shares * corrections))
            + totals**2 * (shares**2 @ corrections)
        )
        return ConstructionCounts(
            names=pa.array(self._entry_by_name, pa.string()),
            counts=self._counts[:, 0],
            tree_counts=self._counts[:, 1],
            weighted_counts=totals,
            dispersions=variances / totals.clip(1e-12),
            examples=self._examples,
            node_count=self._node_count,
            min_dispersion=scale * self._squared_weight_sum / weight_sum,
            effective_document_count=1 / (shares @ shares),
        )
