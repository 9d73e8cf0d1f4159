"""The divergence, interval and p-value of pairs of sets. This runs on the workers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from treeembed.common.array_backend import has_gpu
from treeembed.common.arrays import FloatArray, Int64Array, compute_offsets, concatenate_ranges
from treeembed.comparison import intervals
from treeembed.comparison.documents import MIN_TEST_DOCUMENTS
from treeembed.comparison.feature_test import SampleFeatures, compute_feature_p_value
from treeembed.comparison.ground_metric import GroundMetric
from treeembed.comparison.jensen_shannon import compute_jensen_shannon
from treeembed.comparison.mean_test import compute_mean_p_value
from treeembed.comparison.set_samples import EstimationParameters, SetStatistics
from treeembed.comparison.sign_flips import Contrast, create_clusters
from treeembed.distances.sinkhorn import TransportResult


class PairStatistics(NamedTuple):
    """The computed fields of a `SetPair`."""

    distance: float
    spread: float
    divergence: float
    low: float | None
    high: float | None
    p_value: float | None
    p_floor: float | None
    length_distance: float
    jensen_shannon: float


class PairResult(NamedTuple):
    """`replicates` are bootstrap replicates of the divergence."""

    statistics: PairStatistics
    replicates: FloatArray


def compare_pairs(
    pairs: Sequence[Sequence[int]],
    samples: Mapping[int, SetStatistics],
    metric: GroundMetric,
    parameters: EstimationParameters,
) -> list[PairResult]:
    """Compare the first half of each pair's first set with the second half of its second."""
    results = []
    # A GPU solves all pairs as one batch. On a CPU, a smaller batch remains in the cache.
    for batch in [pairs] if has_gpu() else [[pair] for pair in pairs]:
        first_halves = np.concatenate([samples[a].halves[:, 0] for a, _ in batch])
        second_halves = np.concatenate([samples[b].halves[:, 1] for _, b in batch])
        transport = metric.solve_transport(first_halves, second_halves, parameters.regularization)
        fields_by_pair = (np.split(field, len(batch)) for field in transport)
        results += [
            _summarize_pair(samples[a], samples[b], TransportResult(*fields), metric, parameters)
            for (a, b), *fields in zip(batch, *fields_by_pair, strict=True)
        ]
    return results


def _summarize_pair(
    a: SetStatistics,
    b: SetStatistics,
    transport: TransportResult,
    metric: GroundMetric,
    parameters: EstimationParameters,
) -> PairResult:
    design = parameters.design
    divergences = transport.objective - (a.self_objectives + b.self_objectives) / 2
    # Axis 1 has the two halves of `a`, then those of `b`. The transport is from first to last.
    influences = -np.concatenate([a.influences, b.influences], axis=1, dtype=np.float64) / 2
    influences[:, 0] += intervals.compute_influences(transport.row_potentials, design.quotas)
    influences[:, 3] += intervals.compute_influences(transport.column_potentials, design.quotas)
    influences *= np.concatenate([a.leverage_corrections, b.leverage_corrections], axis=1)
    documents = np.concatenate([a.documents, b.documents], axis=1)
    p_value, p_floor = _test_pair(a, b, metric, parameters) or (None, None)
    low = high = None
    if p_value is not None:
        potentials = (transport.row_potentials + transport.column_potentials).mean(axis=0)
        quota_variance = intervals.compute_quota_variance(
            potentials - a.mean_potentials - b.mean_potentials,
            design.quotas,
            design.matchable_tree_count,
        )
        document_count = min(a.effective_document_count, b.effective_document_count)
        low, high = intervals.compute_confidence_interval(
            divergences, documents, influences, quota_variance, document_count
        )
    costs = _compute_distances(a, b, transport, metric, parameters.regularization)
    statistics = PairStatistics(
        distance=float(costs.mean()),
        spread=float(costs.std(ddof=1)) if len(costs) > 1 else 0.0,
        divergence=float(divergences.mean()),
        low=low,
        high=high,
        p_value=p_value,
        p_floor=p_floor,
        length_distance=float(np.abs(a.sorted_lengths - b.sorted_lengths).mean()),
        jensen_shannon=compute_jensen_shannon(a.trigrams, b.trigrams),
    )
    replicates = intervals.compute_replicates(divergences, documents, influences, design.seed)
    return PairResult(statistics, replicates)


def _compute_distances(
    a: SetStatistics,
    b: SetStatistics,
    transport: TransportResult,
    metric: GroundMetric,
    regularization: float,
) -> np.ndarray:
    """Return the transport costs whose mean is `distance`."""
    if a.weighted_points and b.weighted_points:
        points, masses = zip(a.weighted_points, b.weighted_points, strict=True)
        return metric.solve_weighted_transport(*points, *masses, regularization).cost
    if a.sentence_halves is None and b.sentence_halves is None:
        return transport.cost
    first, second = a.distance_halves[:, 0], b.distance_halves[:, 1]
    return metric.solve_transport(first, second, regularization).cost


def _test_pair(
    a: SetStatistics, b: SetStatistics, metric: GroundMetric, parameters: EstimationParameters
) -> tuple[float, float] | None:
    """Return the p-value and its floor, or None if there are too few documents."""
    design = parameters.design
    indices_a, indices_b = _select_equal_counts(a.test_strata, b.test_strata, design.is_matched)
    if len(indices_a) < MIN_TEST_DOCUMENTS:
        return None

    def concatenate(values_a: np.ndarray, values_b: np.ndarray) -> np.ndarray:
        return np.concatenate([values_a[indices_a], values_b[indices_b]])

    clusters = create_clusters(
        a.test_documents[indices_a],
        b.test_documents[indices_b],
        parameters.permutation_count,
        design.seed,
        concatenate(a.test_positions, b.test_positions),
    )
    strata = concatenate(a.test_strata, b.test_strata)
    stratifications = [strata if design.is_matched else np.zeros_like(strata)]
    # In a model's vectors, random variation in length hides small differences in shape.
    if not design.is_matched and not parameters.uses_features:
        stratifications.append(strata)
    contrasts = [Contrast(clusters, stratification) for stratification in stratifications]
    contrasts = [contrast for contrast in contrasts if contrast.cluster_count >= MIN_TEST_DOCUMENTS]
    if not contrasts:
        return None
    if a.test_features is not None and b.test_features is not None:
        features_a, features_b = (
            SampleFeatures(features.forest.take(indices), features.screening_shares[indices])
            for features, indices in ((a.test_features, indices_a), (b.test_features, indices_b))
        )
        p_value = compute_feature_p_value(features_a, features_b, contrasts[0])
    elif a.landmark_costs is not None and b.landmark_costs is not None:
        p_value = compute_mean_p_value(concatenate(a.landmark_costs, b.landmark_costs), contrasts)
    else:
        vectors = metric.get_vectors(concatenate(a.test_points, b.test_points))
        p_value = compute_mean_p_value(vectors, contrasts)
    return p_value, 1 / (1 + len(clusters.signs))


def _select_equal_counts(
    strata_a: Int64Array, strata_b: Int64Array, is_matched: bool
) -> list[Int64Array]:
    """Return equally many leading indices of two test samples: of each stratum, if `is_matched`."""
    if not is_matched:
        return [np.arange(min(len(strata_a), len(strata_b)))] * 2
    stratum_count = 1 + max(strata_a.max(), strata_b.max())
    counts = [np.bincount(strata, minlength=stratum_count) for strata in (strata_a, strata_b)]
    return [
        np.argsort(strata, kind="stable")[
            concatenate_ranges(compute_offsets(set_counts)[:-1], np.minimum(*counts))
        ]
        for strata, set_counts in zip((strata_a, strata_b), counts, strict=True)
    ]
