"""The diversity of a set, and the overlap of the distributions of two sets."""

from dataclasses import dataclass
from typing import Literal

Relationship = Literal["indistinguishable", "narrower", "broader", "shifted"]


@dataclass(frozen=True)
class Diversity:
    """The syntactic diversity of one set, from distances between trees of different documents.

    The bounds are of 95% confidence intervals over documents. If the set has too few documents they
    are None, and trees of one document are compared too.

    Attributes:
        set: The name of the set.
        sample: The number of sampled trees, which is equal for all sets.
        mean_distance: The mean distance between two trees.
        mean_distance_low: Its lower bound.
        mean_distance_high: Its upper bound.
        neighbor_distance: The mean distance from a tree to its nearest neighbor in the sample. It
            is low if the set repeats its structures.
        neighbor_distance_low: Its lower bound.
        neighbor_distance_high: Its upper bound.
    """

    set: str
    sample: int
    mean_distance: float
    mean_distance_low: float | None
    mean_distance_high: float | None
    neighbor_distance: float
    neighbor_distance_low: float | None
    neighbor_distance_high: float | None

    def get_estimates(self) -> list[tuple[float, float | None, float | None]]:
        """Return `mean_distance` and `neighbor_distance`, each with its lower and upper bound."""
        return [
            (self.mean_distance, self.mean_distance_low, self.mean_distance_high),
            (self.neighbor_distance, self.neighbor_distance_low, self.neighbor_distance_high),
        ]


@dataclass(frozen=True)
class Overlap:
    """The precision and recall of the distribution of `b`, with that of `a` as the reference.

    Both are about 1 for equal distributions, and about 0 for disjoint ones.

    Attributes:
        a: The name of the reference set.
        b: The name of the other set.
        precision: The extent to which the structures of `b` also occur in `a`.
        recall: The extent to which the structures of `a` also occur in `b`.
        relationship: If the pair's adjusted p-value is at most 0.05, `b` is "narrower" than `a` if
            its precision is about that of a subset and exceeds recall by 0.15, "broader" in the
            opposite case, and else "shifted". With a greater p-value it is "indistinguishable" if
            both scores reach 0.8. Otherwise, and without a p-value, it is None.
    """

    a: str
    b: str
    precision: float
    recall: float
    relationship: Relationship | None
