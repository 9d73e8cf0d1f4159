"""The distance functions that an evaluation compares."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from treeembed.common.arrays import FloatArray, Int64Array
from treeembed.evaluation import baselines
from treeembed.models.config import Model
from treeembed.models.embedder import get_cached_embedder
from treeembed.token_index.token_vectors import NodeWords, build_token_matrix
from treeembed.trees.forest import Forest

# Maps the indices of queries to a matrix of distances, of shape (query, candidate).
DistanceFunction = Callable[[Int64Array], FloatArray]
TF_IDF_METHOD = "token tf-idf"


class EvaluationCorpus(NamedTuple):
    """The first `candidate_count` trees of `forest` are searched, and the others are queries.

    `texts` omits the mutants, and is empty if any other tree has no text.
    """

    forest: Forest
    words: NodeWords
    texts: list[str]
    candidate_count: int


def iter_methods(
    corpus: EvaluationCorpus, models: Sequence[tuple[str, Model]]
) -> Iterator[tuple[str, DistanceFunction]]:
    """Yield the name and the distance function of each model and each baseline."""
    forest, candidate_count = corpus.forest, corpus.candidate_count
    for name, model in models:
        vectors = get_cached_embedder(model).embed_forest(forest)
        yield name, _create_squared_euclidean_distance(vectors, candidate_count)
        yield f"{name}, cosine", _create_cosine_distance(vectors, candidate_count)
    if corpus.texts and corpus.words.hashes.any():
        token_matrix = build_token_matrix(forest, corpus.words, candidate_count)
        yield "token channel", _create_cosine_distance(token_matrix, candidate_count)
        tf_idf_matrix = baselines.build_tf_idf_matrix(corpus.texts)
        yield TF_IDF_METHOD, _create_cosine_distance(tf_idf_matrix, candidate_count)
    sizes = baselines.compute_size_vectors(forest)
    yield "size only", _create_squared_euclidean_distance(sizes, candidate_count)
    windows = baselines.compute_hashed_window_vectors(forest)
    yield "hashed windows", _create_squared_euclidean_distance(windows, candidate_count)
    yield "hashed windows, cosine", _create_cosine_distance(windows, candidate_count)
    yield "pq-grams", _create_dice_distance(baselines.build_pq_gram_matrix(forest), candidate_count)


def _create_dot_product(vectors: Any, candidate_count: int) -> Callable[[Int64Array], FloatArray]:
    if not sparse.issparse(vectors):
        return lambda queries: vectors[queries] @ vectors[:candidate_count].T
    columns = vectors[:candidate_count].T.tocsr()
    return lambda queries: (vectors[queries] @ columns).toarray()


def _create_squared_euclidean_distance(
    vectors: FloatArray, candidate_count: int
) -> DistanceFunction:
    """The squared distance is used because it is the one that approximates edit distance."""
    compute_products = _create_dot_product(vectors, candidate_count)
    squared_norms = (vectors * vectors).sum(axis=1)
    return lambda queries: (
        squared_norms[queries, None]
        + squared_norms[:candidate_count]
        - 2 * compute_products(queries)
    )


def _create_cosine_distance(vectors: Any, candidate_count: int) -> DistanceFunction:
    compute_products = _create_dot_product(vectors, candidate_count)
    norms = np.sqrt((vectors * vectors).sum(axis=1)).clip(1e-9)
    return lambda queries: (
        1 - compute_products(queries) / (norms[queries, None] * norms[:candidate_count])
    )


def _create_dice_distance(matrix: sparse.csr_array, candidate_count: int) -> DistanceFunction:
    compute_products = _create_dot_product(matrix, candidate_count)
    sizes = matrix.sum(axis=1)
    return lambda queries: (
        1 - 2 * compute_products(queries) / (sizes[queries, None] + sizes[:candidate_count])
    )
