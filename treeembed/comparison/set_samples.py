"""What is drawn from one set and computed once, for all pairs that include the set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from treeembed.common.arrays import FloatArray, Int32Array, Int64Array, UInt64Array
from treeembed.comparison import intervals, jensen_shannon
from treeembed.comparison.feature_test import SampleFeatures, extract_test_features
from treeembed.comparison.ground_metric import GroundMetric
from treeembed.comparison.sampling_design import SamplingDesign, assign_strata
from treeembed.comparison.tree_sample import TreeSet
from treeembed.config.specs import CompareSpec
from treeembed.trees.forest import Forest

_COST_SCALE_SAMPLE_TREES = 1000
_MAX_MEAN_COST_TO_SCALE_RATIO = 50
_LANDMARK_COUNT = 100


@dataclass(frozen=True)
class SetSample:
    """The trees that are drawn from one set.

    Attributes:
        halves: Points, of shape (trial, half, tree). The two halves have different documents.
        documents: The document keys of `halves`. In a set of one document, the tree keys.
        effective_document_count: The number of equally large documents that would have the same
            sampling variance.
        sentence_halves: The halves for `distance`, if that ignores this set's documents.
        sorted_lengths: The node counts of the trees in `halves`.
        weighted_points: With `sample="all"`, all points and their masses.
        test_points: The points of the permutation test.
        test_documents: Their document keys.
        test_strata: Their length strata.
        test_positions: Their order in the set's files.
    """

    halves: Int64Array
    documents: UInt64Array
    effective_document_count: float
    sentence_halves: Int64Array | None
    sorted_lengths: Int32Array
    weighted_points: tuple[Int64Array, np.ndarray] | None
    test_points: Int64Array
    test_documents: UInt64Array
    test_strata: Int64Array
    test_positions: Int64Array

    @property
    def distance_halves(self) -> Int64Array:
        return self.halves if self.sentence_halves is None else self.sentence_halves


@dataclass(frozen=True)
class SetStatistics(SetSample):
    """A sample with the results of the transport between its two halves, and its counts.

    Attributes:
        self_objectives: The regularized objective of each trial.
        self_distance: The mean transport cost.
        influences: Each tree's influence on its trial's objective.
        leverage_corrections: The factors that correct an influence for its document's size.
        mean_potentials: The mean potential at each index of a half.
        trigrams: The distribution that the Jensen-Shannon baseline compares.
        test_features: The input of the feature test, if the ground metric uses features.
        landmark_costs: For edit distance, the cost from each test point to each landmark.
    """

    self_objectives: np.ndarray
    self_distance: float
    influences: FloatArray
    leverage_corrections: FloatArray
    mean_potentials: np.ndarray
    trigrams: jensen_shannon.TrigramDistribution
    test_features: SampleFeatures | None
    landmark_costs: FloatArray | None


class SetTask(NamedTuple):
    """`weights` and `test_indices` refer to the trees of `forest`, which is the set's pool."""

    sample: SetSample
    forest: Forest
    weights: np.ndarray
    test_indices: Int64Array


class EstimationParameters(NamedTuple):
    """`landmarks` are the points whose distances are a tree's test vector under edit distance."""

    design: SamplingDesign
    regularization: float
    permutation_count: int
    uses_features: bool
    landmarks: Int64Array


def draw_set_task(
    tree_set: TreeSet, points: Int64Array, design: SamplingDesign, spec: CompareSpec
) -> SetTask:
    pool, trials = tree_set.pool, range(design.trial_count)
    indices = np.array([design.draw_halves(pool, trial) for trial in trials])
    sentence_halves = None
    # A model's distance is that of the paper, which samples sentences.
    if not spec.uses_features and not np.array_equal(pool.documents, pool.keys):
        sentence_indices = [design.draw_halves(pool, trial, by_document=False) for trial in trials]
        sentence_halves = points[np.array(sentence_indices)]
    weights = design.compute_weights(pool.forest.tree_sizes)
    documents = pool.documents if (pool.documents != pool.documents[0]).any() else pool.keys
    shares = np.bincount(np.unique(documents, return_inverse=True)[1], weights)
    test_indices = design.draw_test_sample(pool)
    sample = SetSample(
        halves=points[indices],
        documents=documents[indices],
        effective_document_count=float(shares.sum() ** 2 / (shares @ shares)),
        sentence_halves=sentence_halves,
        sorted_lengths=np.sort(pool.forest.tree_sizes[indices].ravel()).astype(np.int32),
        weighted_points=(points[weights > 0], weights[weights > 0])
        if spec.sample == "all"
        else None,
        test_points=points[test_indices],
        test_documents=pool.documents[test_indices],
        test_strata=assign_strata(pool.forest.tree_sizes[test_indices], is_matched=True),
        test_positions=np.argsort(pool.sort_by_location())[test_indices],
    )
    return SetTask(sample, tree_set.get_comparable_forest(), weights, test_indices)


def select_landmarks(samples: Sequence[SetSample]) -> Int64Array:
    """Return evenly spaced test points of all sets, which are sorted by size."""
    points = np.sort(np.concatenate([sample.test_points for sample in samples]))
    return np.unique(points[:: math.ceil(len(points) / _LANDMARK_COUNT)])


def measure_set_costs(halves: Int64Array, metric: GroundMetric) -> tuple[float, float]:
    """Return the mean nearest-neighbor distance and the mean distance between two `halves`."""
    stride = math.ceil(halves.shape[1] / _COST_SCALE_SAMPLE_TREES)
    costs = metric.compute_costs(*halves[:, ::stride])
    return float(costs.min(axis=1).mean()), float(costs.mean())


def compute_cost_scale(
    set_halves: Sequence[Int64Array], set_costs: Sequence[tuple[float, float]], metric: GroundMetric
) -> float:
    """Return the median nearest-neighbor distance, from each set's `measure_set_costs`."""
    nearest_cost, mean_cost = np.median(set_costs, axis=0).tolist()
    # That distance is 0 in a set of a few repeated trees, so the costs between sets bound it below.
    points = np.concatenate([halves[0, :: 1 + halves.shape[1] // 2] for halves in set_halves])
    between_set_cost = (
        0.0 if points.min() == points.max() else metric.compute_costs(points, points).mean()
    )
    min_scale = max(mean_cost, float(between_set_cost)) / _MAX_MEAN_COST_TO_SCALE_RATIO
    return max(nearest_cost, min_scale) or 1.0


def compute_set_statistics(
    task: SetTask, metric: GroundMetric, parameters: EstimationParameters
) -> SetStatistics:
    sample, regularization = task.sample, parameters.regularization
    transport = metric.solve_transport(sample.halves[:, 0], sample.halves[:, 1], regularization)
    costs = transport.cost
    if sample.sentence_halves is not None:
        first, second = sample.sentence_halves.swapaxes(0, 1)
        costs = metric.solve_transport(first, second, regularization).cost
    potentials = np.stack([transport.row_potentials, transport.column_potentials], 1)
    test_features = landmark_costs = None
    if parameters.uses_features:
        test_features = extract_test_features(task.forest.take(task.test_indices))
    elif metric.vectors is None:
        landmark_costs = metric.compute_costs(sample.test_points, parameters.landmarks)
    influences = intervals.compute_influences(potentials, parameters.design.quotas)
    return SetStatistics(
        **vars(sample),
        self_objectives=transport.objective,
        self_distance=float(costs.mean()),
        influences=influences.astype(np.float32),
        leverage_corrections=intervals.compute_leverage_corrections(sample.documents),
        mean_potentials=potentials.mean(axis=(0, 1)),
        trigrams=jensen_shannon.count_trigrams(task.forest, task.weights),
        test_features=test_features,
        landmark_costs=landmark_costs,
    )
