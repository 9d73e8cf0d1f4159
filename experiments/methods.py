"""The tree embedding methods that the tables compare."""

from dataclasses import replace
from functools import cache

import numpy as np

import treeembed
from experiments.networks import GCN, TreeLSTM, TreeTransformer
from treeembed.evaluation.baselines import compute_hashed_window_vectors, compute_size_vectors
from treeembed.trees.features import ARITY, DIRECTION

OURS = "Ours"
# The options for `treeembed.Learner`, by method name.
TRAINED_METHODS = {
    OURS: {},
    "Ours, plain tree vector": {"pooling": "tree-vector"},
    "Mean-Pool": {"pooling": "mean"},
    "Text order": {"order": "text"},
    "BFS order": {"order": "breadth-first"},
    "Random order": {"order": "random"},
    "TreeLSTM": {"network": TreeLSTM},
    "TreeTransformer": {"network": TreeTransformer},
    "GCN": {"network": GCN},
}
SBERT_MODEL_ID = "sentence-transformers/all-MiniLM-L6-v2"
_SBERT_BATCH_SIZE = 64
_WEISFEILER_LEHMAN_ITERATIONS = 2
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MAX_ARITY = 8


def hash_shape_windows(forest, **options):
    """Hash windows of node directions and arities. In code, directions alone are uninformative."""
    features = forest.features()
    labels = 3 * features[:, ARITY].clip(max=_MAX_ARITY) + features[:, DIRECTION] + 1
    vocabulary = tuple(map(str, range(3 * _MAX_ARITY + 3)))
    return compute_hashed_window_vectors(
        replace(forest, labels=labels, vocabulary=vocabulary), **options
    )


CONTROL_ENCODERS = {"Size only": compute_size_vectors, "Hashed windows": hash_shape_windows}


def train_model(method, classes, settings, trial, **options):
    options = settings.size.options | TRAINED_METHODS[method] | options
    cache_directory = settings.output_directory / "models"
    return treeembed.Learner(classes, cache=cache_directory, seed=trial, **options)


def encode_with_graph2vec(forest, size, trial):
    """Fit Doc2Vec to Weisfeiler-Lehman labels. The method is unsupervised and transductive."""
    from gensim.models.doc2vec import Doc2Vec, TaggedDocument

    child_indices = np.flatnonzero(forest.parents >= 0)
    parent_indices = forest.get_parent_indices()[child_indices]
    edge_targets = np.append(child_indices, parent_indices)
    edge_sources = np.append(parent_indices, child_indices)
    degrees = np.bincount(edge_targets, minlength=len(forest.parents))
    labels_by_iteration = [(3 * degrees + forest.labels).astype(np.uint64)]
    for _ in range(_WEISFEILER_LEHMAN_ITERATIONS):
        hashes = (labels_by_iteration[-1] + np.uint64(1)) * _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
        labels = hashes * _HASH_MULTIPLIER
        np.add.at(labels, edge_targets, hashes[edge_sources])
        labels_by_iteration.append(labels)
    tree_tokens = np.split(np.column_stack(labels_by_iteration).astype(str), forest.offsets[1:-1])
    documents = [
        TaggedDocument(tokens.ravel().tolist(), [tree_index])
        for tree_index, tokens in enumerate(tree_tokens)
    ]
    width = size.options.get("width", 256)
    model = Doc2Vec(
        documents, vector_size=width, dm=0, min_count=2, epochs=10, workers=1, seed=trial
    )
    return model.dv.vectors


@cache
def _load_sbert():
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SBERT_MODEL_ID)
    return tokenizer, AutoModel.from_pretrained(SBERT_MODEL_ID).eval()


def encode_with_sbert(texts):
    """Return the normalized mean of each text's token states, the model's standard pooling."""
    import torch

    tokenizer, model = _load_sbert()
    length_order = np.argsort([len(text) for text in texts])
    batch_vectors = []
    for start in range(0, len(length_order), _SBERT_BATCH_SIZE):
        batch = list(texts[length_order[start : start + _SBERT_BATCH_SIZE]])
        tokens = tokenizer(batch, padding=True, truncation=True, max_length=64, return_tensors="pt")
        with torch.inference_mode():
            masked_states = model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
        batch_vectors.append(torch.nn.functional.normalize(masked_states.sum(1)).numpy())
    return np.concatenate(batch_vectors)[np.argsort(length_order)]


def score_linear_probe(training_vectors, validation_vectors):
    """Return a linear classifier's balanced accuracy. Each argument has one array per class."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    class_sizes = [len(vectors) for vectors in training_vectors]
    class_ids = np.repeat(np.arange(len(class_sizes)), class_sizes)
    classifier = LogisticRegression(class_weight="balanced", C=0.05, max_iter=300, tol=1e-3)
    pipeline = make_pipeline(StandardScaler(), classifier)
    pipeline.fit(np.concatenate(training_vectors), class_ids)
    recalls = [
        (pipeline.predict(vectors) == class_id).mean()
        for class_id, vectors in enumerate(validation_vectors)
    ]
    return float(np.mean(recalls))
