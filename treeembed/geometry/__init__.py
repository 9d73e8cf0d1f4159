"""Node embeddings in which squared distance equals path length, and structural probes."""

from treeembed.geometry.api import export, fit, plot, relations, score
from treeembed.probing.embeddings import (
    NoEmbeddingError,
    l1_isometry,
    local_construction,
    path_lengths,
    power,
    pythagorean,
    random_branching,
)
from treeembed.results.probing import Fit, ProbeScore, RelationDistance

__all__ = [
    "Fit",
    "NoEmbeddingError",
    "ProbeScore",
    "RelationDistance",
    "export",
    "fit",
    "l1_isometry",
    "local_construction",
    "path_lengths",
    "plot",
    "power",
    "pythagorean",
    "random_branching",
    "relations",
    "score",
]
