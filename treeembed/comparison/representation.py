"""The form in which the ground metric reads trees: feature vectors, a model's vectors, or trees."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from treeembed.common.arrays import FloatArray, Int64Array, split_by_budget
from treeembed.common.hashing import compute_checksum
from treeembed.common.progress import Progress
from treeembed.comparison import label_features, tree_vectors
from treeembed.comparison.checkpoint import ComparisonCheckpoint
from treeembed.comparison.ground_metric import GroundMetric
from treeembed.comparison.tree_sample import TreeSet, select_annotation
from treeembed.config import defaults
from treeembed.config.specs import CompareSpec
from treeembed.distances.postorder import build_postorder
from treeembed.execution.executor import Executor
from treeembed.models.config import Model
from treeembed.trees.forest import Forest

_NODES_PER_TASK = 100_000
_CENTERING_SAMPLE_TREES = 64


@dataclass(frozen=True)
class Representation:
    """`model` is None for the feature vectors and for edit distance."""

    spec: CompareSpec
    model: Model | None

    @classmethod
    def from_spec(cls, spec: CompareSpec) -> "Representation":
        uses_model = spec.metric == "embedding" and not spec.uses_features
        return cls(spec, Model.load(spec.model) if uses_model else None)

    def get_settings(self) -> dict[str, Any]:
        if self.model:
            return {"model": self.model.config.name, "model_hash": self.model.hash}
        if not self.spec.uses_features:
            return {"labels": self.spec.labels}
        sources = (
            Path(str(module.__file__)).read_bytes() for module in (tree_vectors, label_features)
        )
        return {"model": defaults.FEATURES_MODEL, "model_hash": compute_checksum(b"".join(sources))}

    def build_metric(
        self,
        sets: Sequence[TreeSet],
        executor: Executor,
        checkpoint: ComparisonCheckpoint,
        progress: Progress,
    ) -> tuple[GroundMetric, list[Int64Array]]:
        """Return the ground metric, and the point of each tree in each set's pool."""
        forest, points = _deduplicate_trees(list(map(self._select_labels, sets)))
        if self.spec.metric == "ted":
            return GroundMetric(trees=build_postorder(forest)), points
        vectors = checkpoint.load_or_compute_vectors(
            lambda: embed_trees(forest, self.model, executor, progress)
        )
        return GroundMetric(vectors), points

    def _select_labels(self, tree_set: TreeSet) -> Forest:
        forest = select_annotation(
            tree_set.pool, self.spec.select_used_annotation(tree_set.annotation)
        )
        if self.model:
            return forest if self.model.config.architecture.uses_labels else forest.to_shapes()
        return forest.to_shapes() if self.spec.labels == "shape" else forest


def _deduplicate_trees(forests: Sequence[Forest]) -> tuple[Forest, list[Int64Array]]:
    """Return the unique trees, sorted by size and digest, and each forest's indices into them."""
    digests = np.concatenate([np.array(forest.compute_digests(), "S16") for forest in forests])
    _, first_indices, unique_indices = np.unique(digests, return_index=True, return_inverse=True)
    combined = Forest.concat(forests)
    order = np.argsort(combined.tree_sizes[first_indices], kind="stable")
    points = np.argsort(order)[unique_indices]
    set_offsets = np.cumsum(list(map(len, forests)))[:-1]
    return combined.take(first_indices[order]), np.split(points, set_offsets)


def embed_trees(
    forest: Forest, model: Model | None, executor: Executor, progress: Progress
) -> np.ndarray:
    """Return float16 vectors of `model` or of the features, centered on the mean of a sample."""
    batch_slices = split_by_budget(forest.tree_sizes, _NODES_PER_TASK)
    batches = [forest.take(range(rows.start, rows.stop)) for rows in batch_slices]
    sample = forest.take(range(0, len(forest), 1 + len(forest) // _CENTERING_SAMPLE_TREES))
    center = _compute_vectors(sample, model).mean(axis=0)
    vectors = np.empty((len(forest), len(center)), np.float16)
    with contextlib.ExitStack() as stack:
        advance = stack.enter_context(progress.track_step("embedding", len(forest), "trees"))
        if model:
            from treeembed.common.devices import limit_torch_threads

            stack.enter_context(limit_torch_threads(len(batches)))
        results = executor.map_tasks(_embed_batch, batches, model, center, on_gpus=bool(model))
        for rows, batch_vectors in zip(batch_slices, results, strict=True):
            vectors[rows] = batch_vectors
            advance(len(batch_vectors))
    return vectors


def _embed_batch(forest: Forest, model: Model | None, center: FloatArray) -> np.ndarray:
    return (_compute_vectors(forest, model) - center).astype(np.float16)


def _compute_vectors(forest: Forest, model: Model | None) -> FloatArray:
    if model is None:
        return tree_vectors.compute_tree_vectors(forest)
    from treeembed.models.embedder import get_cached_embedder

    return get_cached_embedder(model).embed_forest(forest)
