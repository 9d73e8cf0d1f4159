"""The results that a `Comparison` computes on demand. None costs anything until it is requested."""

from collections.abc import Iterator, Sequence

import numpy as np

from treeembed.common.arrays import Int64Array, UInt64Array
from treeembed.comparison import diversity, keyness, paired, projections
from treeembed.comparison.alignment import Alignment
from treeembed.comparison.construction_index import ConstructionIndex
from treeembed.comparison.documents import MIN_TEST_DOCUMENTS
from treeembed.comparison.explanation import Explainer
from treeembed.comparison.pairwise import PairwiseEstimates, PairwiseEstimator
from treeembed.comparison.tree_archive import TreeArchive
from treeembed.results.comparison import SetPair
from treeembed.results.core import Tree
from treeembed.results.diversity import Diversity, Overlap, Relationship
from treeembed.results.explanation import SIGNIFICANCE_LEVEL, Explanation, MapPoint
from treeembed.results.keyness import Keyness, Occurrence
from treeembed.results.paired import PairedComparison

_DIVERSITY_SAMPLE_TREES_BY_METRIC = {"embedding": 1000, "ted": 200}
_MIN_INDISTINGUISHABLE_OVERLAP = 0.8


class ComparisonViewProvider:
    """The implementation of `ComparisonViews`."""

    def __init__(
        self,
        estimator: PairwiseEstimator,
        estimates: PairwiseEstimates,
        archive: TreeArchive,
        pairs: Sequence[SetPair],
        alignment: Alignment,
    ) -> None:
        self._alignment = alignment
        self._estimates = estimates
        self._estimator = estimator
        self._design = estimates.design
        self._index = ConstructionIndex(estimator.sets, estimates.design, archive)
        self._explainer = Explainer(estimator, estimates, self._index)
        self._set_indices = {tree_set.name: index for index, tree_set in enumerate(estimator.sets)}
        self._pairs = {frozenset((pair.a, pair.b)): pair for pair in pairs}

    def explain_pair(self, a: str, b: str) -> Explanation:
        pair = self._pairs[frozenset((a, b))]
        return self._explainer.explain_pair(self._set_indices[a], self._set_indices[b], pair)

    def compare_sentences(self, a: str, b: str) -> PairedComparison:
        indices = self._set_indices[a], self._set_indices[b]
        return paired.compare_sentences(self._estimator, self._alignment, *indices)

    def get_replicates(self) -> np.ndarray:
        return np.array([result.replicates for result in self._estimates.pairs.values()]).T

    def compute_map(self, tree_count: int | None) -> list[MapPoint]:
        return projections.compute_tsne_map(self._estimator, self._design, tree_count)

    def compute_diameters(self) -> dict[str, dict[int, float]]:
        return projections.compute_diameters(self._estimator, self._design)

    def compute_keyness(self, a: str, b: str) -> Keyness:
        pair = self._pairs[frozenset((a, b))]
        counts_a, counts_b = self._index.get_counts(a), self._index.get_counts(b)
        is_testable = pair.p_value is not None
        table = keyness.compute_keyness(counts_a, counts_b, is_testable).table
        reason = None if is_testable else pair.untested_reason
        return Keyness(a, b, counts_a.node_count, counts_b.node_count, reason, table)

    def find_occurrences(self, construction: str, set_name: str) -> list[Occurrence]:
        return self._index.find_occurrences(construction, set_name)

    def iter_constructions(self, set_name: str) -> Iterator[tuple[Tree, list[str]]]:
        return self._index.iter_constructions(set_name)

    def measure_diversity(self) -> list[Diversity]:
        return list(map(self._measure_set_diversity, self._design.set_indices))

    def _measure_set_diversity(self, set_index: int) -> Diversity:
        points, documents, has_enough_documents = self._draw_sample(set_index)
        distances = np.asarray(self._estimator.metric.compute_costs(points, points))
        mean, neighbor = diversity.estimate_diversity(distances, documents)
        name = self._estimator.sets[set_index].name
        if has_enough_documents:
            return Diversity(name, len(points), *mean, *neighbor)
        return Diversity(name, len(points), mean.value, None, None, neighbor.value, None, None)

    def measure_overlap(self, a: str, b: str) -> Overlap:
        points_a, documents_a, _ = self._draw_sample(self._set_indices[a])
        points_b, documents_b, _ = self._draw_sample(self._set_indices[b])
        points = np.concatenate([points_a, points_b])
        precision, recall = diversity.estimate_precision_recall(
            np.asarray(self._estimator.metric.compute_costs(points, points)),
            np.concatenate([documents_a, documents_b]),
        )
        p_value = self._pairs[frozenset((a, b))].p_adjusted
        relationship: Relationship | None = None
        if p_value is not None and p_value > SIGNIFICANCE_LEVEL:
            # A test with few documents can miss a large difference.
            is_similar = min(precision, recall) >= _MIN_INDISTINGUISHABLE_OVERLAP
            relationship = "indistinguishable" if is_similar else None
        elif p_value is not None:
            relationship = diversity.classify_difference(precision, recall)
        return Overlap(a, b, precision, recall, relationship)

    def _draw_sample(self, set_index: int) -> tuple[Int64Array, UInt64Array, bool]:
        """Return the points of a sample, their sampling units, and whether those are documents."""
        tree_set = self._estimator.sets[set_index]
        max_count = _DIVERSITY_SAMPLE_TREES_BY_METRIC[self._estimator.spec.metric]
        indices = projections.select_trees(tree_set, self._design, max_count)
        documents = tree_set.pool.documents[indices]
        has_enough_documents = len(np.unique(documents)) >= MIN_TEST_DOCUMENTS
        units = documents if has_enough_documents else tree_set.pool.keys[indices]
        return self._estimator.points[set_index][indices], units, has_enough_documents
