"""`Trees`, a forest in memory with the metadata of each tree."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from treeembed.common.arrays import Indices
from treeembed.common.errors import TreeembedError
from treeembed.results.core import Rejected, Tree
from treeembed.store import rows
from treeembed.trees.annotations import ANNOTATION_COLUMNS, ANNOTATION_SCHEMA, concat_annotations
from treeembed.trees.forest import Forest


@dataclass(frozen=True)
class Trees:
    """Parsed trees with their locations.

    Attributes:
        forest: The structure and labels of the trees.
        trees: The id, name and location of each tree, in the order of `forest`.
        rejected: The input that could not be parsed into a tree.
        qualified_names: Each tree's name with its enclosing definitions. Defaults to its name.
        annotations: One row per tree with its document, comments and per-node annotation, or None
            if no tree has any.
    """

    forest: Forest
    trees: list[Tree]
    rejected: tuple[Rejected, ...] = ()
    qualified_names: Sequence[str] = field(default=(), repr=False)
    annotations: pa.Table | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not self.qualified_names:
            object.__setattr__(self, "qualified_names", [tree.name for tree in self.trees])

    def __len__(self) -> int:
        return len(self.trees)

    @classmethod
    def from_rows(
        cls, table: pa.Table | pa.RecordBatch, rejected: Iterable[Rejected] = ()
    ) -> "Trees":
        has_names = "qualified_name" in table.column_names
        names = table["qualified_name"].to_pylist() if has_names else ()
        annotations = None
        if set(ANNOTATION_COLUMNS) <= set(table.column_names) and any(
            table[name].null_count < len(table) for name in ANNOTATION_COLUMNS
        ):
            annotations = pa.table(table.select(ANNOTATION_COLUMNS)).cast(ANNOTATION_SCHEMA)
        trees = rows.convert_to_trees(table)
        return cls(Forest.from_arrow(table), trees, tuple(rejected), names, annotations)

    @classmethod
    def concat(cls, parts: Sequence["Trees"]) -> "Trees":
        return cls(
            Forest.concat([part.forest for part in parts]),
            [tree for part in parts for tree in part.trees],
            tuple(reject for part in parts for reject in part.rejected),
            [name for part in parts for name in part.qualified_names],
            concat_annotations([(part.annotations, len(part)) for part in parts]),
        )

    def take(self, indices: Indices) -> "Trees":
        annotations = self.annotations
        if annotations is not None:
            annotations = annotations.take(np.asarray(indices, np.int64))
        return Trees(
            self.forest.take(indices),
            [self.trees[index] for index in indices],
            qualified_names=[self.qualified_names[index] for index in indices],
            annotations=annotations,
        )

    def select_at_line(self, line: int, path: str) -> "Trees":
        """Return the tree that contains `line` and starts last; on a tie, the outermost one.

        Raises:
            TreeembedError: If no tree contains `line`. The message names the file as `path`.
        """
        enclosing_indices = [
            index
            for index, tree in enumerate(self.trees)
            if tree.start_line <= line <= tree.end_line
        ]
        if enclosing_indices:
            innermost_index = max(enclosing_indices, key=lambda index: self.trees[index].start_line)
            return self.take([innermost_index])

        def compute_line_distance(tree: Tree) -> int:
            return max(tree.start_line - line, line - tree.end_line)

        nearest_tree = min(self.trees, key=compute_line_distance)
        for reject in self.rejected:
            if abs(reject.line - line) < compute_line_distance(nearest_tree):
                raise TreeembedError(
                    f"{path}:{line} is not inside a tree; input near it was rejected: {reject}"
                )
        raise TreeembedError(
            f"{path}:{line} is not inside a function or sentence; "
            f"the nearest is {nearest_tree.name}, at line {nearest_tree.start_line}"
        )
