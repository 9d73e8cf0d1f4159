"""The keyness table of two sets, and the trees behind its rows."""

from dataclasses import dataclass, field
from typing import Any

from treeembed.results.core import Tree


@dataclass(frozen=True)
class Keyness:
    """Every construction of two sets, counted in all their trees that pass the filters.

    Attributes:
        a: The name of the first set.
        b: The name of the second set.
        nodes_a: The number of nodes in `a`, which the rates refer to.
        nodes_b: The same for `b`.
        untested_reason: Why the p-values are missing, or None if they are not.
        table: An Arrow table of the constructions, by descending log-likelihood. The columns are
            `construction` and `kind`; `count_a` and `count_b` (occurrences); `trees_a` and
            `trees_b` (trees with an occurrence); `rate_a` and `rate_b` (per 1,000 nodes);
            `log_likelihood`; `log_ratio` (binary) and `effect` (Cohen's h), which are positive if
            the rate is higher in `a`; `dispersion` (between documents); `p_value`; and `p_adjusted`
            (Holm's method with equal weight for each kind, over the rows with at least 5
            occurrences; 1 in the others). With `match_lengths=True` the columns from `rate_a` on
            are length-matched.
    """

    a: str
    b: str
    nodes_a: int
    nodes_b: int
    untested_reason: str | None
    table: Any = field(repr=False)

    def __len__(self) -> int:
        return len(self.table)

    def to_pandas(self) -> Any:
        """Convert the table to a `DataFrame`. This requires pandas.

        Returns:
            The columns of `table`. Its `attrs` contain the other attributes.
        """
        frame = self.table.to_pandas()
        frame.attrs = {name: value for name, value in vars(self).items() if name != "table"}
        return frame


@dataclass(frozen=True)
class Occurrence:
    """A tree that contains a construction.

    Attributes:
        tree: The location and text of the tree.
        spans: For each time that the construction occurs, the start and end in `tree.text` of the
            dependent or child, or of the head of a frame or production, in characters.
    """

    tree: Tree
    spans: list[tuple[int, int]]
