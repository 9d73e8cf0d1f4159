"""The labels and colors of the sets in the figures of a comparison."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.cluster import hierarchy

from treeembed.readers.set_metadata import SetLabel
from treeembed.reports.dendrogram import compute_linkage
from treeembed.reports.figures import (
    format_label,
)
from treeembed.results.comparison import Comparison

# With more sets than this, sets are colored by cluster and their centroids are not labelled.
MAX_LABELLED_SETS = 30
_MAX_CLUSTERS = 10
_MAX_LEGEND_ROWS = 30


@dataclass(frozen=True)
class Legend:
    """The labels and colors of the sets.

    Attributes:
        labels: The display label of each set, by name.
        groups: The group of each set, by name: its family, its cluster, or else its label.
        colors: The color of each group.
        has_groups: Whether the groups are families or clusters rather than single sets.
    """

    labels: dict[str, str]
    groups: dict[str, str]
    colors: dict[str, Any]
    has_groups: bool

    @classmethod
    def from_comparison(
        cls, comparison: Comparison, set_labels: Mapping[str, SetLabel]
    ) -> "Legend":
        unmatched_names = (comparison.unmatched or comparison).names
        names = list(dict.fromkeys([*unmatched_names, *comparison.names]))
        labels = {name: set_labels[name].label if name in set_labels else name for name in names}
        families = {name: entry.family for name, entry in set_labels.items() if entry.family}
        groups = families or labels
        if not families and len(names) > MAX_LABELLED_SETS:
            cluster_ids = hierarchy.fcluster(
                compute_linkage(comparison.matrix()), _MAX_CLUSTERS, "maxclust"
            )
            groups = {
                name: f"cluster {cluster_id:02}"
                for name, cluster_id in zip(comparison.names, cluster_ids, strict=True)
            }
        groups = {name: groups.get(name, "other") for name in names}
        group_names = sorted(set(groups.values()))
        colors = dict(zip(group_names, create_palette(len(group_names)), strict=False))
        return cls(labels, groups, colors, has_groups=groups != labels)

    @property
    def set_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.labels)}

    @property
    def row_count(self) -> int:
        return min(len(self.colors), _MAX_LEGEND_ROWS)

    @property
    def column_count(self) -> int:
        return math.ceil(len(self.colors) / _MAX_LEGEND_ROWS)

    @property
    def width_inches(self) -> float:
        max_label_length = max(len(format_label(group)) for group in self.colors)
        return self.column_count * (0.7 + 0.075 * max_label_length)

    def select_sets(self, set_names: Iterable[str]) -> "Legend":
        """Return a copy that lists only the groups of `set_names`."""
        selected_groups = {self.groups[name] for name in set_names}
        colors = {group: color for group, color in self.colors.items() if group in selected_groups}
        return replace(self, colors=colors)

    def get_color(self, set_name: str) -> Any:
        return self.colors[self.groups[set_name]]

    def add_to_figure(self, figure: Figure, location: Any = "outside right upper") -> None:
        handles = [
            Line2D([], [], marker="s", linestyle="", color=color) for color in self.colors.values()
        ]
        labels = [format_label(group) for group in self.colors]
        figure.legend(handles, labels, loc=location, ncols=self.column_count)


def create_palette(min_count: int) -> list[Any]:
    """Return at least `min_count` distinct RGB colors: tab20, then hues by the golden ratio."""
    tab20 = matplotlib.colormaps["tab20"](np.arange(20))[:, :3]
    indices = np.arange(max(min_count - 20, 0))
    hsv = [indices * 0.618 % 1, np.full(len(indices), 0.9), 0.4 + indices % 3 * 0.15]
    return [*tab20[::2], *tab20[1::2] * 0.9, *hsv_to_rgb(np.column_stack(hsv))]
