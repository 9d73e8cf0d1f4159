"""The token channel: sparse, feature-hashed vectors of a tree's words and their contexts.

The embedding models see only node labels, so they cannot distinguish a function that copies a file
from one that hashes it. These vectors can. A variable is represented mainly by its usage, and its
name is a single feature, so renaming it changes the vector only slightly.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from treeembed.common.arrays import (
    BoolArray,
    Int64Array,
    UInt64Array,
    hash_splitmix64,
    split_by_budget,
)
from treeembed.common.errors import TreeembedError
from treeembed.config.specs import ReadSpec
from treeembed.loading.tree_batches import iter_tree_batches
from treeembed.readers.sources import parse_sources
from treeembed.results.core import Tree
from treeembed.store.rows import convert_to_trees
from treeembed.token_index import tokens
from treeembed.trees.features import SIBLING_RANK
from treeembed.trees.forest import Forest

DIMENSION = 1 << 22
_IDF_EXPONENT = 0.75
_BATCH_SIZE_NODES = 1 << 18


class NodeWords(NamedTuple):
    """Each node's word hash (0 if it has none), and whether the word is a variable name."""

    hashes: UInt64Array
    is_variable: BoolArray

    def take(self, node_indices: Int64Array | slice) -> "NodeWords":
        return NodeWords(self.hashes[node_indices], self.is_variable[node_indices])


def compute_token_vectors(spec: ReadSpec, weighted: bool) -> tuple[list[Tree], sparse.csr_array]:
    """Return the trees, sorted by source, path and line, and a matrix with one row for each."""
    batches = iter_tree_batches(parse_sources(spec.inputs), spec)
    rows = pa.concat_tables(batch for _, batch in batches)
    rows = rows.sort_by([(name, "ascending") for name in ("source", "path", "start_line")])
    if rows["text"].null_count:
        raise TreeembedError(
            "token vectors require the trees' text, but the store was built with `text=False`"
        )
    forest = Forest.from_arrow(rows)
    idf_tree_count = len(rows) if weighted else 0
    matrix = build_token_matrix(forest, extract_words(rows, forest), idf_tree_count)
    return convert_to_trees(rows), matrix


def extract_words(rows: pa.Table, forest: Forest) -> NodeWords:
    return NodeWords(*tokens.hash_node_words(rows, forest))


def build_token_matrix(forest: Forest, words: NodeWords, idf_tree_count: int) -> sparse.csr_array:
    """Return one L2-normalized row for each tree.

    Features are weighted by their inverse document frequency (IDF) in the first `idf_tree_count`
    trees. If `idf_tree_count` is 0, they are unweighted.
    """
    blocks = []
    for batch in split_by_budget(forest.tree_sizes, _BATCH_SIZE_NODES):
        batch_forest = forest.take(np.arange(batch.start, batch.stop))
        batch_words = words.take(slice(forest.offsets[batch.start], forest.offsets[batch.stop]))
        blocks.append(_build_binary_matrix(batch_forest, batch_words))
    matrix = sparse.vstack(blocks, format="csr")
    if idf_tree_count:
        features = matrix.indices[: matrix.indptr[idf_tree_count]]
        document_frequencies = np.bincount(features, minlength=DIMENSION).clip(1)
        idf = np.log((idf_tree_count + 1) / document_frequencies).astype(np.float32)
        matrix.data = (idf**_IDF_EXPONENT)[matrix.indices]
    norms = np.sqrt((matrix * matrix).sum(axis=1))
    matrix.data /= np.repeat(norms, np.diff(matrix.indptr))
    return matrix


def _build_binary_matrix(forest: Forest, words: NodeWords) -> sparse.csr_array:
    """Return a matrix with a 1 for each feature that occurs in a tree."""
    tree_indices = np.repeat(np.arange(len(forest), dtype=np.uint64), forest.tree_sizes)
    dimension = np.uint64(DIMENSION)
    flat_indices = [
        tree_indices[nodes] * dimension + hash_splitmix64(hashes, feature_type) % dimension
        for feature_type, (nodes, hashes) in enumerate(_iter_features(forest, words, tree_indices))
    ]
    unique_indices = np.sort(pc.unique(np.concatenate(flat_indices)).to_numpy()).astype(np.int64)
    row_offsets = unique_indices.searchsorted(np.arange(len(forest) + 1) * DIMENSION)
    column_indices = (unique_indices % DIMENSION).astype(np.int32)
    values = np.ones(len(column_indices), np.float32)
    return sparse.csr_array(
        (values, column_indices, row_offsets.astype(np.int32)), (len(forest), DIMENSION)
    )


def _combine_hashes(first: UInt64Array, second: UInt64Array) -> UInt64Array:
    return hash_splitmix64(first) + second


def _iter_features(
    forest: Forest, words: NodeWords, tree_indices: UInt64Array
) -> Iterator[tuple[Int64Array, UInt64Array]]:
    """For each feature type, yield the nodes that have such a feature, and the feature hashes."""
    nodes = np.arange(len(tree_indices))
    label_hashes = forest.hash_labels()[forest.labels]
    parents = forest.get_parent_indices()
    sibling_ranks = forest.features()[:, SIBLING_RANK]
    word_nodes = np.flatnonzero(words.hashes)
    is_content_word = (words.hashes > 0) & ~words.is_variable
    contents = np.where(is_content_word, words.hashes, label_hashes)
    positions = _combine_hashes(label_hashes[parents], sibling_ranks.astype(np.uint64))

    def compute_bigrams(sequence: Int64Array) -> tuple[Int64Array, UInt64Array]:
        first, second = sequence[:-1], sequence[1:]
        is_same_tree = tree_indices[first] == tree_indices[second]
        hashes = _combine_hashes(contents[first], contents[second])
        return second[is_same_tree], hashes[is_same_tree]

    yield word_nodes, words.hashes[word_nodes]
    yield nodes, contents
    yield nodes, _combine_hashes(contents, positions)
    yield nodes, _combine_hashes(contents, _combine_hashes(positions, positions[parents]))
    yield compute_bigrams(nodes)
    yield compute_bigrams(np.flatnonzero(is_content_word))

    # Consecutive uses of one variable: by position alone, and by position and adjacent content.
    uses = np.flatnonzero(words.is_variable)
    uses = uses[np.lexsort((words.hashes[uses], tree_indices[uses]))]
    previous_uses, next_uses = uses[:-1], uses[1:]
    is_same_variable = words.hashes[previous_uses] == words.hashes[next_uses]
    is_same_variable &= tree_indices[previous_uses] == tree_indices[next_uses]
    last_nodes = forest.offsets[tree_indices.astype(np.int64) + 1] - 1
    adjacent_nodes = np.minimum(np.where(sibling_ranks == 0, nodes, parents) + 1, last_nodes)
    for contexts in (positions, _combine_hashes(positions, contents[adjacent_nodes])):
        hashes = _combine_hashes(contexts[previous_uses], contexts[next_uses])
        yield next_uses[is_same_variable], hashes[is_same_variable]
