"""The distance between corresponding trees of two forests. Each metric is imported on use."""

from typing import Any

from numpy.typing import NDArray

from treeembed.config.specs import DistanceSpec
from treeembed.loading.parsed_trees import Trees
from treeembed.models.config import Model
from treeembed.trees.annotations import select_labels
from treeembed.trees.forest import Forest


def compute_pair_distances(spec: DistanceSpec, a: Trees, b: Trees) -> NDArray[Any]:
    """Return the distance by `spec.metric` from each tree of `a` to that of `b`."""
    first, second = (select_labels(side.forest, side.annotations, spec.labels) for side in (a, b))
    match spec.metric:
        case "ted":
            from treeembed.distances.ted import compute_edit_distances

            return compute_edit_distances(first, second)
        case "pq-gram":
            from treeembed.distances.pq_grams import compute_pq_gram_distances

            return compute_pq_gram_distances(first, second)
        case "kernel":
            from treeembed.distances.kernel import compute_kernel_distances

            return compute_kernel_distances(first, second)
        case "gromov-wasserstein":
            from treeembed.distances.gromov import compute_gromov_wasserstein_distances

            return compute_gromov_wasserstein_distances(first, second)
    from treeembed.models.embedder import get_cached_embedder

    vectors = get_cached_embedder(Model.load(spec.model)).embed_forest(
        Forest.concat([first, second])
    )
    return ((vectors[: len(first)] - vectors[len(first) :]) ** 2).sum(axis=1) ** 0.5
