"""Star clustering of equivalence classes, without enumerating all pairs.

Classes are processed in order. Each joins the cluster of a preceding center that it is a clone of,
or else becomes a center. Clusters therefore cannot chain, and no two centers are clones.

The order is pseudorandom, and the batch size doubles in each round. A large clone family thus gets
a center in an early batch, and each subsequent member costs one comparison.
"""

from collections.abc import Callable

import numpy as np

from treeembed.clone_detection.equivalence_classes import EquivalenceClasses
from treeembed.clone_detection.join import Edges, SimilarityJoin
from treeembed.common.arrays import Int64Array

_INITIAL_BATCH_SIZE = 16


def assign_to_centers(
    classes: EquivalenceClasses, join: SimilarityJoin, on_progress: Callable[[int], object]
) -> Edges:
    """Return an edge from each center to each member of its cluster. Only anchors are centers."""
    anchors = np.flatnonzero(classes.scope.is_anchor)
    centers = anchors[:0]
    edge_batches = []
    processed_count = 0
    while processed_count < len(anchors):
        batch = anchors[processed_count : max(2 * processed_count, _INITIAL_BATCH_SIZE)]
        center_matches = join.find_best_matches(batch, centers)
        unmatched = np.setdiff1d(batch, center_matches.first, assume_unique=True)
        new_edges = _select_star_edges(join.find_all_pairs(unmatched, unmatched))
        centers = np.append(centers, np.setdiff1d(unmatched, new_edges.second, assume_unique=True))
        edge_batches += [center_matches.swap_endpoints(), new_edges]
        processed_count += len(batch)
        on_progress(len(batch))
    non_anchors = np.flatnonzero(~classes.scope.is_anchor)
    edge_batches.append(join.find_best_matches(non_anchors, centers).swap_endpoints())
    on_progress(len(non_anchors))
    return Edges.concat(edge_batches)


def _select_star_edges(edges: Edges) -> Edges:
    """Assign each class, in order, to the nearest preceding class that is still a center."""
    edges = edges.take(np.lexsort((edges.first, edges.edits, edges.second)))
    edge_index_by_member: dict[int, int] = {}
    pairs = zip(edges.first.tolist(), edges.second.tolist(), strict=True)
    for edge_index, (center, member) in enumerate(pairs):
        if center not in edge_index_by_member:
            edge_index_by_member.setdefault(member, edge_index)
    return edges.take(np.array(list(edge_index_by_member.values()), np.int64))


def find_self_clone_classes(classes: EquivalenceClasses) -> Int64Array:
    """Return the classes that have several rows whose pairs are in scope."""
    indices = np.arange(len(classes))
    return np.flatnonzero((classes.row_counts > 1) & classes.scope.mark_pairs(indices, indices))


def assign_unclustered(
    classes: EquivalenceClasses, join: SimilarityJoin, star_edges: Edges
) -> Edges:
    """Return an edge from a cluster member to each class that is a clone only of non-centers."""
    clustered = np.concatenate(
        [star_edges.first, star_edges.second, find_self_clone_classes(classes)]
    )
    unclustered = np.setdiff1d(np.arange(len(classes)), clustered)
    is_anchor = classes.scope.is_anchor
    members = np.sort(star_edges.second)
    return Edges.concat(
        join.find_best_matches(queries, targets).swap_endpoints()
        for queries, targets in (
            (unclustered[is_anchor[unclustered]], members),
            (unclustered[~is_anchor[unclustered]], members[is_anchor[members]]),
        )
    )
