"""`Forest`, a batch of trees in flat arrays."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import xxhash

from treeembed.common.arrays import (
    BoolArray,
    Indices,
    Int32Array,
    Int64Array,
    UInt64Array,
    compute_offsets,
    make_readonly_array,
)
from treeembed.trees.traversal import gather_ranges, sort_into_preorder

ROOT = "root"
SIDES = ("after", "before")


@dataclass(frozen=True, eq=False)
class Forest:
    """A batch of ordered, labelled trees in flat read-only arrays, with nodes in preorder.

    Attributes:
        offsets: Tree `t` has the nodes `offsets[t]:offsets[t + 1]`.
        parents: Each node's parent, as a 0-based index within its tree, or -1 for a root.
        positions: Each node's 0-based rank in the surface order of its sentence or source code.
        labels: Each node's label, as an index into `vocabulary`.
        vocabulary: The distinct label strings.
    """

    offsets: Int64Array
    parents: Int32Array
    positions: Int32Array
    labels: Int32Array
    vocabulary: tuple[str, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "offsets", make_readonly_array(self.offsets, np.int64))
        for name in ("parents", "positions", "labels"):
            object.__setattr__(self, name, make_readonly_array(getattr(self, name), np.int32))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def tree_sizes(self) -> Int64Array:
        """The node count of each tree."""
        return np.diff(self.offsets)

    @classmethod
    def from_parents(
        cls, trees: Sequence[Indices], labels: Sequence[Sequence[str]] | None = None
    ) -> "Forest":
        """Build a forest from parent arrays.

        Args:
            trees: For each tree, the 0-based parent index of each node, in surface order, with -1
                for the root.
            labels: For each tree, the label of each node. By default a node is labelled "before" or
                "after", according to its position relative to its parent, and a root "root".

        Returns:
            The trees, with their nodes reordered into preorder.

        Raises:
            ValueError: An array does not describe exactly one tree, or `labels` has another shape
                than `trees`.
        """
        offsets = compute_offsets([len(tree) for tree in trees])
        sizes = np.diff(offsets)
        if (sizes == 0).any():
            raise ValueError("a tree needs at least one node")
        heads = np.array([np.nan])
        # Data frames and spreadsheets may convert 1 to 1.0 or "1".
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            heads = np.concatenate([np.empty(0), *(np.asarray(tree, np.float64) for tree in trees)])
        if (heads != np.floor(heads)).any():
            raise ValueError("parents must be integers")
        if ((heads < -1) | (heads >= np.repeat(sizes, sizes))).any():
            raise ValueError("a parent is out of range; indices start at 0, and -1 marks the root")
        parents, positions, reachable_counts = sort_into_preorder(offsets, heads.astype(np.int32))
        if (reachable_counts < sizes).any():
            raise ValueError("the parents must contain one root (-1) and no cycle")
        if labels is None:
            return cls(offsets, parents, positions, np.zeros_like(parents), (ROOT,)).to_shapes()
        if [len(tree_labels) for tree_labels in labels] != sizes.tolist():
            raise ValueError("there must be one label for each node")
        codes, vocabulary = intern_strings(
            [label for tree_labels in labels for label in tree_labels]
        )
        order = np.repeat(offsets[:-1], sizes) + positions
        return cls(offsets, parents, positions, codes[order], vocabulary)

    @classmethod
    def concat(cls, forests: Sequence["Forest"]) -> "Forest":
        """Concatenate `forests`, merging their vocabularies. The first keeps its label codes."""
        if not forests:
            return cls.from_parents([])
        if len(forests) == 1:
            return forests[0]
        vocabulary = forests[0].vocabulary
        labels = [forest.labels for forest in forests]
        if any(forest.vocabulary is not vocabulary for forest in forests):
            codes, vocabulary = intern_strings(
                [name for forest in forests for name in forest.vocabulary]
            )
            starts = compute_offsets([len(forest.vocabulary) for forest in forests])
            labels = [
                codes[start:][old_codes] for start, old_codes in zip(starts, labels, strict=False)
            ]
        return cls(
            compute_offsets(np.concatenate([forest.tree_sizes for forest in forests])),
            np.concatenate([forest.parents for forest in forests]),
            np.concatenate([forest.positions for forest in forests]),
            np.concatenate(labels),
            vocabulary,
        )

    def take(self, indices: Indices) -> "Forest":
        """Select trees by index, like `numpy.take` and `pyarrow.Table.take`.

        Args:
            indices: Tree indices, in any order and possibly repeated.

        Returns:
            A copy of the selected trees, with the same vocabulary.

        Raises:
            IndexError: An index is negative or out of range.
        """
        indices = np.asarray(indices, np.int64)
        if indices.min(initial=0) < 0:
            raise IndexError("tree indices must not be negative")
        starts = self.offsets[indices]
        offsets = compute_offsets(self.offsets[indices + 1] - starts)
        parents, positions, labels = (
            gather_ranges(values, starts, offsets)
            for values in (self.parents, self.positions, self.labels)
        )
        return Forest(offsets, parents, positions, labels, self.vocabulary)

    def get_parent_indices(self) -> Int64Array:
        """Return each node's parent as a forest-wide node index. A root maps to itself."""
        return np.repeat(self.offsets[:-1], self.tree_sizes) + np.maximum(self.parents, 0)

    def is_before_parent(self) -> BoolArray:
        """Return a mask of the nodes that precede their parent in surface order."""
        return self.positions < self.positions[self.get_parent_indices()]

    def features(self) -> Int32Array:
        """Compute the ten structural features of each node.

        Returns:
            An int32 matrix with one row per node. The columns are the preorder index, position,
            parent, depth, direction, arity, sibling count, sibling rank, tree size and root
            position.
        """
        from treeembed.trees.features import compute_node_features

        return compute_node_features(self)

    def to_shapes(self) -> "Forest":
        """Return the trees with each label replaced by the node's side, "before" or "after".

        A root that is labelled "root" keeps that label.
        """
        labels = self.is_before_parent().astype(np.int32)
        if ROOT in self.vocabulary:
            roots = self.offsets[:-1]
            labels[roots[self.labels[roots] == self.vocabulary.index(ROOT)]] = len(SIDES)
        return replace(self, labels=labels, vocabulary=(*SIDES, ROOT))

    def recode_labels(self, vocabulary: Sequence[str]) -> "Forest":
        """Return the same trees, encoded with a vocabulary that starts with `vocabulary`."""
        codes, merged_vocabulary = intern_strings([*vocabulary, *self.vocabulary])
        labels = codes[len(vocabulary) :][self.labels]
        return replace(self, labels=labels, vocabulary=merged_vocabulary)

    def hash_labels(self) -> UInt64Array:
        """Return a hash of each vocabulary entry, which is comparable across forests."""
        hashes = [xxhash.xxh3_64_intdigest(name.encode()) for name in self.vocabulary]
        return np.array(hashes, np.uint64)

    def compute_digests(self) -> list[bytes]:
        """Return a 16-byte digest of each tree, which is independent of the vocabulary."""
        node_dtype = [("parent", "<i4"), ("position", "<i4"), ("label", "<u8")]
        nodes = np.empty(len(self.parents), node_dtype)
        nodes["parent"] = self.parents
        nodes["position"] = self.positions
        nodes["label"] = self.hash_labels()[self.labels]
        data = nodes.view(np.uint8).data
        byte_offsets = (self.offsets * nodes.itemsize).tolist()
        return [xxhash.xxh3_128_digest(data[start:end]) for start, end in pairwise(byte_offsets)]

    def group_by_tree(self, values: pa.Array | Int32Array) -> pa.LargeListArray:
        """Group `values`, which has one element per node, into one list per tree."""
        return pa.LargeListArray.from_arrays(self.offsets, values)

    def to_arrow(self) -> pa.RecordBatch:
        """Return a zero-copy record batch with one row per tree."""
        vocabulary = pa.array(self.vocabulary, pa.string())
        labels = pa.DictionaryArray.from_arrays(self.labels, vocabulary, safe=False)
        columns = {"parents": self.parents, "positions": self.positions, "labels": labels}
        return pa.record_batch({name: self.group_by_tree(nodes) for name, nodes in columns.items()})

    @classmethod
    def from_arrow(cls, rows: pa.RecordBatch | pa.Table) -> "Forest":
        """Build a forest from rows of a store.

        Args:
            rows: One row per tree, with the list columns `parents`, `positions` and `labels`.

        Returns:
            The trees. A single record batch with dictionary-encoded labels is not copied.
        """
        if isinstance(rows, pa.Table):
            return cls.concat([cls.from_arrow(batch) for batch in rows.to_batches()])
        offsets = rows["parents"].offsets.to_numpy()
        labels = rows["labels"].flatten().dictionary_encode()
        return cls(
            offsets - offsets[0],
            rows["parents"].flatten().to_numpy(),
            rows["positions"].flatten().to_numpy(),
            labels.indices.to_numpy(),
            tuple(labels.dictionary.to_pylist()),
        )


def intern_strings(strings: Sequence[str]) -> tuple[Int32Array, tuple[str, ...]]:
    """Return the code of each of `strings`, and the distinct strings by first occurrence."""
    codes: dict[str, int] = {}
    encoded = [codes.setdefault(string, len(codes)) for string in strings]
    return np.array(encoded, np.int32), tuple(codes)


def get_relation(label: str) -> str:
    """Return `label` without its side suffix, " before" or " after"."""
    relation, _, side = label.rpartition(" ")
    return relation if relation and side in SIDES else label
