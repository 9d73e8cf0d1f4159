"""Node-level differences between two clones, derived from their optimal edit mapping."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from treeembed.clone_detection.tree_table import TreeTable
from treeembed.distances.banded import compute_node_mapping
from treeembed.distances.postorder import build_postorder
from treeembed.readers import conllu
from treeembed.results.alignment import AlignedTree, NodeStatus
from treeembed.store.rows import FOREST_COLUMNS, SPAN_COLUMNS
from treeembed.trees.forest import Forest


def align_clone_pairs(
    tree_table: TreeTable, pairs: Sequence[tuple[int, int, int]]
) -> list[tuple[AlignedTree, AlignedTree]]:
    """Return both trees of each (row, row, edit distance) in `pairs`, with their node statuses."""
    if not pairs:
        return []
    columns = [*FOREST_COLUMNS, "language", "text", *SPAN_COLUMNS]
    table = tree_table.fetch_rows(columns, [row for pair in pairs for row in pair[:2]])
    forest = Forest.from_arrow(table)
    postorder = build_postorder(forest)
    starts, ends = (pc.list_flatten(table[name]).to_numpy() for name in SPAN_COLUMNS)
    texts = [(text or "").encode() for text in table["text"].to_pylist()]
    is_sentence = pc.equal(table["language"], conllu.LANGUAGE).to_numpy()

    def extract_node_texts(tree: int) -> np.ndarray:
        """Return the text of each word or leaf, and empty bytes for other nodes."""
        nodes = slice(*forest.offsets[tree : tree + 2])
        has_text = np.ones(nodes.stop - nodes.start, bool)
        if not is_sentence[tree]:
            has_text[forest.parents[nodes][1:]] = False
        spans = zip(starts[nodes].tolist(), ends[nodes].tolist(), has_text.tolist(), strict=True)
        return np.array(
            [texts[tree][start:end] if is_word else b"" for start, end, is_word in spans], object
        )

    def build_aligned_tree(
        tree: int, mapped_nodes: np.ndarray, mapped_statuses: np.ndarray
    ) -> AlignedTree:
        nodes = slice(*forest.offsets[tree : tree + 2])
        statuses = np.full(nodes.stop - nodes.start, NodeStatus.UNMATCHED)
        statuses[mapped_nodes] = mapped_statuses
        labels = [forest.vocabulary[code] for code in forest.labels[nodes].tolist()]
        return AlignedTree(texts[tree], starts[nodes], ends[nodes], labels, statuses)

    aligned_pairs = []
    for index, (_, _, edits) in enumerate(pairs):
        tree_a, tree_b = 2 * index, 2 * index + 1
        mapping = compute_node_mapping(postorder, tree_a, tree_b, edits)
        nodes_a = np.flatnonzero(mapping >= 0)
        nodes_b = mapping[nodes_a]
        labels_a = forest.labels[forest.offsets[tree_a] + nodes_a]
        labels_b = forest.labels[forest.offsets[tree_b] + nodes_b]
        texts_a = extract_node_texts(tree_a)[nodes_a]
        texts_b = extract_node_texts(tree_b)[nodes_b]
        statuses = np.full(len(nodes_a), NodeStatus.SAME)
        statuses[(texts_a != texts_b) & (texts_a != b"") & (texts_b != b"")] = NodeStatus.REWORDED
        statuses[labels_a != labels_b] = NodeStatus.RELABELLED
        aligned_pairs.append(
            (
                build_aligned_tree(tree_a, nodes_a, statuses),
                build_aligned_tree(tree_b, nodes_b, statuses),
            )
        )
    return aligned_pairs
