"""Section 7: retrieval of BigCloneBench's methods by shape, for figure 6."""

from functools import partial

import numpy as np

import treeembed
from experiments import data, methods

CUTOFFS = (1, 5, 10, 20, 50)
# The key in `methods.TRAINED_METHODS` of each row that does not use the default pooling.
POOLING_VARIANTS = {
    "Mixed, mean pooling": "Mean-Pool",
    "Mixed, plain tree vector": "Ours, plain tree vector",
}


def compute_retrieval_metrics(vectors, group_ids):
    """Return Hit@k, Precision@k and MAP@k. Each vector is a query; its group is relevant."""
    vectors = vectors.astype(np.float64)
    squared_norms = (vectors**2).sum(axis=1)
    distances = squared_norms[:, None] + squared_norms - 2 * vectors @ vectors.T
    np.fill_diagonal(distances, np.inf)
    # The methods are sorted by id, so ties must be broken at random.
    permutation = np.random.default_rng(0).permutation(len(group_ids))
    ranking = np.argsort(distances[:, permutation], axis=1, kind="stable")
    neighbor_indices = permutation[ranking[:, : max(CUTOFFS)]]
    is_clone = group_ids[neighbor_indices] == group_ids[:, None]
    clone_counts = np.bincount(group_ids)[group_ids] - 1
    precision = is_clone.cumsum(axis=1) / np.arange(1, is_clone.shape[1] + 1)
    average_precision = (precision * is_clone).cumsum(axis=1) / clone_counts.clip(1)[:, None]
    curves = {"Hit": precision > 0, "Precision": precision, "MAP": average_precision}
    return {
        f"{metric}@{k}": float(curve[:, :k][:, -1].mean())
        for metric, curve in curves.items()
        for k in CUTOFFS
    }


def evaluate_retrieval(settings, trial, method):
    """Figure 6, for one method."""
    java_methods = data.load_java_methods(settings.bigclonebench_directory)
    encode = _create_encoder(settings, trial, method, java_methods.training_forest)
    return compute_retrieval_metrics(encode(java_methods.query_forest), java_methods.group_ids)


def _create_encoder(settings, trial, method, code_forest):
    """Return the encoder of `method`. `code_forest`, its training code, contains no query."""
    rng = np.random.default_rng(trial)
    if method == "Random":
        return lambda forest: rng.normal(size=(len(forest), 16))
    if method == "Shipped paper model":
        return partial(treeembed.encode, model="paper")
    if method == "Hashed windows":
        return partial(methods.hash_shape_windows, unit=True)
    if method in methods.CONTROL_ENCODERS:
        return methods.CONTROL_ENCODERS[method]
    max_trees = settings.size.training
    classes = {"code": data.sample_trees(code_forest, max_trees, rng)}
    if method != "Code only":
        sentence_forest = data.concat_forests(data.load_treebanks(settings.treebank_directory))
        sentence_count = len(classes["code"]) if method.startswith("Mixed") else max_trees
        classes["sentences"] = data.sample_trees(sentence_forest, sentence_count, rng)
    if method == "Language only":
        del classes["code"]
    trained_method = POOLING_VARIANTS.get(method, methods.OURS)
    return methods.train_model(trained_method, classes, settings, trial, class_weight=0).encode
