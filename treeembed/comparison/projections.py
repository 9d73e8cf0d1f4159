"""Summaries of all sets together: a t-SNE map of their trees, and their diameters by length."""

import numpy as np

from treeembed.common.arrays import Int64Array
from treeembed.comparison.pairwise import PairwiseEstimator
from treeembed.comparison.sampling_design import SamplingDesign
from treeembed.comparison.tree_sample import TreeSet
from treeembed.results.explanation import MapPoint
from treeembed.store.rows import convert_to_trees

_DEFAULT_MAP_TREES_BY_METRIC = {"embedding": 3000, "ted": 1500}
_OUTLIER_NEIGHBOR_COUNT = 10
_OUTLIER_FRACTION = 0.01
_MAX_PERPLEXITY = 30
_DIAMETER_SAMPLE_TREES = 1000


def select_trees(tree_set: TreeSet, design: SamplingDesign, max_count: int) -> Int64Array:
    """Return evenly spaced trees of the first trial, so that every set has the same strata."""
    indices = design.draw_halves(tree_set.pool, 0).T.ravel()
    return indices[np.linspace(0, len(indices) - 1, min(max_count, len(indices))).astype(int)]


def compute_tsne_map(
    estimator: PairwiseEstimator, design: SamplingDesign, tree_count: int | None = None
) -> list[MapPoint]:
    """Run t-SNE on the distances, without each set's 1% outliers by standardized vectors."""
    from sklearn.manifold import TSNE
    from sklearn.metrics import euclidean_distances

    metric = estimator.metric
    sets = [estimator.sets[set_index] for set_index in design.set_indices]
    tree_count = tree_count or _DEFAULT_MAP_TREES_BY_METRIC[estimator.spec.metric]
    trees_per_set = max(2, tree_count // len(sets))
    tree_indices = np.array([select_trees(tree_set, design, trees_per_set) for tree_set in sets])
    points = np.concatenate(
        [
            estimator.points[set_index][indices]
            for set_index, indices in zip(design.set_indices, tree_indices, strict=True)
        ]
    )
    distances = np.asarray(metric.compute_costs(points, points))
    outlier_distances = distances
    if metric.vectors is not None:
        vectors = np.asarray(metric.get_vectors(points))
        outlier_distances = euclidean_distances(vectors / vectors.std(0).clip(1e-6))
    neighbor_distances = np.sort(outlier_distances, axis=1)[:, : _OUTLIER_NEIGHBOR_COUNT + 1]
    outlier_scores = neighbor_distances.mean(1).reshape(tree_indices.shape)
    inliers_per_set = round(tree_indices.shape[1] * (1 - _OUTLIER_FRACTION))
    is_inlier = outlier_scores.argsort(1).argsort(1) < inliers_per_set
    inliers = np.flatnonzero(is_inlier)
    tsne = TSNE(
        perplexity=min(_MAX_PERPLEXITY, (len(inliers) - 1) / 3),
        metric="precomputed",
        init="random",
        max_iter=500,
        random_state=design.seed % 2**32,
    )
    inlier_distances = distances[np.ix_(inliers, inliers)]
    coordinates = iter(tsne.fit_transform(inlier_distances).tolist())
    return [
        MapPoint(tree_set.name, tree, *next(coordinates))
        for tree_set, indices, mask in zip(sets, tree_indices, is_inlier, strict=True)
        for tree in convert_to_trees(tree_set.pool.rows.take(indices[mask]))
    ]


def compute_diameters(
    estimator: PairwiseEstimator, design: SamplingDesign
) -> dict[str, dict[int, float]]:
    """Return, by set and length, the maximum distance among sampled trees up to that length."""
    curves = {}
    for set_index in design.set_indices:
        tree_set = estimator.sets[set_index]
        tree_indices = select_trees(tree_set, design, _DIAMETER_SAMPLE_TREES)
        sizes = tree_set.pool.forest.tree_sizes[tree_indices]
        points = estimator.points[set_index][tree_indices[np.argsort(sizes)]]
        distances = np.asarray(estimator.metric.compute_costs(points, points))
        diameters = np.maximum.accumulate(np.tril(distances, -1).max(axis=1))
        curves[tree_set.name] = dict(zip(np.sort(sizes).tolist(), diameters.tolist(), strict=True))
    return curves
