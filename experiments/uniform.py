"""Section 5, on uniform random trees: tables 2 and 3, and figure 2."""

import time
from collections import Counter
from functools import lru_cache
from itertools import pairwise

import numpy as np

import treeembed
from experiments import data, methods
from treeembed import Forest

METRICS = {
    "Tree kernel": "kernel",
    "Gromov-Wasserstein": "gromov-wasserstein",
    "PQ-grams": "pq-gram",
}
# The options for `treeembed.Learner`, by row name.
HYPERPARAMETER_VARIANTS = {
    "the default": {},
    "features through tables only": {"features": "tables"},
    "features through one linear map": {"features": "linear"},
    "half the nodes masked": {"mask_rate": 0.5},
    "1 layer": {"layers": 1},
    "4 layers": {"layers": 4},
    "8 heads": {"heads": 8},
}
EDITS_PER_WALK = 80
WALKS_PER_TREE = 4
_MAX_EDIT_ATTEMPTS = 50
_REFERENCE_LIBRARIES = ("zss", "APTED")
_VALIDATION_SEED_OFFSET = 1000
_WARMUP_SEED_OFFSET = 10**6


@lru_cache(maxsize=1)
def _generate_forests(treebank_directory, training_count, pair_count, trial):
    """Return the training trees, and the left and right trees of the evaluation pairs."""
    tree_count = training_count + 2 * pair_count
    forest = data.generate_dataset("uniform", treebank_directory, tree_count, trial).forest
    splits = np.split(np.arange(len(forest)), [training_count, training_count + pair_count])
    return [forest.take(tree_indices) for tree_indices in splits]


def compute_distances(forest_a, forest_b, metric="ted"):
    return np.array([pair.distance for pair in treeembed.distance(forest_a, forest_b, metric)])


def compute_embedding_distances(encode, forest_a, forest_b):
    vectors = encode(Forest.concat([forest_a, forest_b]))
    return np.linalg.norm(vectors[: len(forest_a)] - vectors[len(forest_a) :], axis=1)


def compute_correlation(x, y):
    """Return Pearson's r, or None if `x` or `y` is constant."""
    return float(np.corrcoef(x, y)[0, 1]) if np.std(x) and np.std(y) else None


def compute_jaccard_distances(forest_a, forest_b):
    """Return the Jaccard distance of each pair's multisets of (feature, value) entries."""
    multiset_pairs = zip(_count_features(forest_a), _count_features(forest_b), strict=True)
    return np.array([1 - (a & b).total() / (a | b).total() for a, b in multiset_pairs])


def _count_features(forest):
    entries = forest.features() * 10 + np.arange(10)
    entries_by_tree = np.split(entries, forest.offsets[1:-1])
    return [Counter(tree_entries.ravel().tolist()) for tree_entries in entries_by_tree]


def measure_correlations(settings, trial, method, **options):
    """Table 3, for one method. The result of our model includes the data of figure 2."""
    size = settings.size
    training_forest, forest_a, forest_b = _generate_forests(
        settings.treebank_directory, size.training, size.pairs, trial
    )
    result = {}
    if method in METRICS:
        distances = compute_distances(forest_a, forest_b, METRICS[method])
    elif method == "Graph2Vec":

        def encode_trees(forest):
            all_trees = Forest.concat([forest, training_forest])
            return methods.encode_with_graph2vec(all_trees, size, trial)[: len(forest)]

        distances = compute_embedding_distances(encode_trees, forest_a, forest_b)
    elif method in methods.CONTROL_ENCODERS:
        encode = methods.CONTROL_ENCODERS[method]
        distances = compute_embedding_distances(encode, forest_a, forest_b)
    else:
        model = methods.train_model(
            method, {"uniform": training_forest}, settings, trial, class_weight=0, **options
        )
        distances = compute_embedding_distances(model.encode, forest_a, forest_b)
        scores = model.scores({"uniform": Forest.concat([forest_a, forest_b])})
        result = {"position": scores.position, "parent": scores.parent}
    jaccard_distances = compute_jaccard_distances(forest_a, forest_b)
    if method == methods.OURS and not options:
        result["scatter"] = [jaccard_distances.tolist(), distances.tolist()]
        start_forest = forest_a.take(range(size.walks))
        result["walks"] = measure_random_walks(model, start_forest, np.random.default_rng(trial))
    return result | {
        "TED": compute_correlation(distances, compute_distances(forest_a, forest_b)),
        "Jaccard": compute_correlation(distances, jaccard_distances),
    }


def evaluate_hyperparameters(settings, trial, variant):
    """Vary a hyperparameter that the paper does not specify, on separate validation trees."""
    options = {"order": "depth-first"} | HYPERPARAMETER_VARIANTS[variant]
    return measure_correlations(settings, _VALIDATION_SEED_OFFSET + trial, methods.OURS, **options)


def iter_head_indices(forest):
    """Yield each tree as a tuple of its words' head indices, in surface order."""
    for start, end in pairwise(forest.offsets):
        parents = forest.parents[start:end]
        positions = forest.positions[start:end]
        yield tuple(np.where(parents < 0, -1, positions[parents])[np.argsort(positions)].tolist())


def _edit_random_leaf(heads, rng):
    """Return `heads` with a leaf deleted, or with a leaf inserted next to its parent."""
    leaves = sorted(set(range(len(heads))) - set(heads)) if len(heads) > 1 else []
    if leaves and rng.random() < 0.5:
        deleted_index = leaves[rng.integers(len(leaves))]
        remaining_heads = (*heads[:deleted_index], *heads[deleted_index + 1 :])
        return tuple(head - 1 if head > deleted_index else head for head in remaining_heads)
    parent_index = int(rng.integers(len(heads)))
    inserted_index = parent_index + int(rng.integers(2))
    extended_heads = (*heads[:inserted_index], parent_index, *heads[inserted_index:])
    return tuple(head + 1 if head >= inserted_index else head for head in extended_heads)


def _generate_walk(start_tree, rng):
    """Return a self-avoiding walk. It restarts if it is trapped, as it can be among small trees."""
    walk = [start_tree]
    while len(walk) <= EDITS_PER_WALK:
        candidates = (_edit_random_leaf(walk[-1], rng) for _ in range(_MAX_EDIT_ATTEMPTS))
        next_tree = next((tree for tree in candidates if tree not in walk), None)
        walk = [*walk, next_tree] if next_tree else [start_tree]
    return walk


def measure_random_walks(model, start_forest, rng):
    """Return the embedding and Jaccard distances from the start tree after each leaf edit.

    "mean" and "spread" are their mean and standard deviation over the walks.
    """
    curves = []
    for start_tree in iter_head_indices(start_forest):
        for _ in range(WALKS_PER_TREE):
            walk = Forest.from_parents(_generate_walk(start_tree, rng))
            vectors = model.encode(walk)
            embedding_distances = np.linalg.norm(vectors - vectors[0], axis=1)
            jaccard_distances = compute_jaccard_distances(walk.take([0] * len(walk)), walk)
            curves.append([embedding_distances, jaccard_distances])
    return {"mean": np.mean(curves, axis=0).tolist(), "spread": np.std(curves, axis=0).tolist()}


def measure_latency(settings, trial, method):
    """Table 2, in milliseconds per pair. The time of our model includes embedding both trees."""
    size = settings.size
    _, forest_a, forest_b = _generate_forests(
        settings.treebank_directory, size.training, size.pairs, trial
    )
    if method in _REFERENCE_LIBRARIES:
        compute_all_distances = _prepare_reference_library(method, forest_a, forest_b)
    else:
        metric = (METRICS | {"Our TED": "ted", methods.OURS: "embedding"})[method]
        # The warm-up excludes model loading and JIT compilation from the measurement.
        warmup_forest = data.generate_dataset(
            "uniform", settings.treebank_directory, size.pairs, _WARMUP_SEED_OFFSET + trial
        ).forest
        treeembed.distance(warmup_forest, warmup_forest, metric, model="paper")

        def compute_all_distances():
            pairs = treeembed.distance(forest_a, forest_b, metric, model="paper")
            return [pair.distance for pair in pairs]

    start_time = time.perf_counter()
    distances = compute_all_distances()
    result = {"ms a pair": 1000 * (time.perf_counter() - start_time) / len(forest_a)}
    if method in _REFERENCE_LIBRARIES:
        assert distances == compute_distances(forest_a, forest_b).tolist()
    if method == methods.OURS:
        vectors_a = treeembed.encode(forest_a, model="paper")
        vectors_b = treeembed.encode(forest_b, model="paper")
        start_time = time.perf_counter()
        np.linalg.norm(vectors_a - vectors_b, axis=1)
        result["given vectors"] = 1000 * (time.perf_counter() - start_time) / len(forest_a)
    return result


class _ReferenceNode:
    """A tree node for zss and APTED. APTED requires the attribute names."""

    def __init__(self, label):
        self.name = label
        self.children = []


def _build_reference_trees(forest):
    nodes = [_ReferenceNode(forest.vocabulary[label]) for label in forest.labels]
    parent_indices = forest.get_parent_indices()
    for node_index in np.flatnonzero(forest.parents >= 0):
        nodes[parent_indices[node_index]].children.append(nodes[node_index])
    return [nodes[root_index] for root_index in forest.offsets[:-1]]


def _prepare_reference_library(library_name, forest_a, forest_b):
    """Convert the trees, and return a function that computes all edit distances."""
    import apted
    import zss

    def compute_edit_distance(root_a, root_b):
        if library_name == "APTED":
            return apted.APTED(root_a, root_b).compute_edit_distance()
        return zss.simple_distance(
            root_a,
            root_b,
            get_children=lambda node: node.children,
            get_label=lambda node: node.name,
            label_dist=lambda label_a, label_b: int(label_a != label_b),
        )

    roots_a = _build_reference_trees(forest_a)
    roots_b = _build_reference_trees(forest_b)
    return lambda: list(map(compute_edit_distance, roots_a, roots_b))
