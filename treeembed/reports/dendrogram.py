"""The clustering of the compared sets, with bootstrap support, and its Newick format."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from treeembed.common.formatting import escape_control_characters
from treeembed.results.comparison import Comparison


class Dendrogram(NamedTuple):
    """`support` has, for each merge of `linkage` but the last, its percentage of the replicates."""

    linkage: np.ndarray
    support: list[int]


def compute_linkage(divergences: np.ndarray, is_ordered: bool = True) -> np.ndarray:
    """Return the average-linkage (UPGMA) clustering of a square matrix."""
    condensed_distances = squareform(divergences.clip(0), checks=False)
    return hierarchy.linkage(condensed_distances, "average", optimal_ordering=is_ordered)


def build_dendrogram(comparison: Comparison) -> Dendrogram:
    linkage = compute_linkage(comparison.matrix())
    if len(linkage) == 1:
        return Dendrogram(linkage, [])
    return Dendrogram(linkage, compute_support(linkage, comparison.get_bootstrap_matrices()))


def compute_support(linkage: np.ndarray, replicates: np.ndarray) -> list[int]:
    """Return the percentage of the matrices `replicates` whose clustering has each cluster."""
    replicate_clusters = [
        set(_list_clusters(compute_linkage(matrix, is_ordered=False))) - {0}
        for matrix in replicates
    ]
    return [
        100 * sum(cluster in clusters for clusters in replicate_clusters) // len(replicates)
        for cluster in _list_clusters(linkage)[:-1]
    ]


def _list_clusters(linkage: np.ndarray) -> list[int]:
    """Return the leaves of each merge as a bit mask, or 0 if its parent has the same height.

    Such a merge is an arbitrary resolution of a tie, as among sets whose divergences are clipped.
    """
    leaf_count = len(linkage) + 1
    masks = [1 << leaf for leaf in range(leaf_count)]
    heights = [-1.0] * leaf_count + linkage[:, 2].tolist()
    tied_nodes: set[int] = set()
    for left, right, height, _ in linkage.tolist():
        masks.append(masks[int(left)] | masks[int(right)])
        tied_nodes.update(int(child) for child in (left, right) if heights[int(child)] == height)
    return [0 if node in tied_nodes else masks[node] for node in range(leaf_count, len(masks))]


def format_newick(linkage: np.ndarray, labels: Sequence[str], support: Sequence[int] = ()) -> str:
    """Return `linkage` in Newick format, with `support` as the labels of the internal nodes.

    The path length between two leaves equals their merge height.
    """
    subtrees = [(_quote_newick_label(label), 0.0) for label in labels]
    support_values = iter(support)
    for left_index, right_index, height, _ in linkage.tolist():
        children = (subtrees[int(left_index)], subtrees[int(right_index)])
        branches = ",".join(
            f"{text}:{(height - child_height) / 2:.6g}" for text, child_height in children
        )
        subtrees.append((f"({branches}){next(support_values, '')}", height))
    root_text, _ = subtrees[-1]
    return f"{root_text};\n"


def _quote_newick_label(label: str) -> str:
    escaped_label = escape_control_characters(label).replace("'", "''")
    return f"'{escaped_label}'"
