"""Navigation in a syntax tree that is stored as preorder arrays."""

from collections.abc import Iterator

from treeembed.readers.node_labels import get_kind
from treeembed.readers.syntax import END_BYTE, LABEL, PARENT, START_BYTE, FlatSyntaxTree

MAX_NAME_BYTES = 200


def decode_name(source: bytes, start: int, end: int) -> str:
    """Return the start of `source[start:end]` on one line."""
    if end - start > MAX_NAME_BYTES:
        end = start + MAX_NAME_BYTES
    return " ".join(source[start:end].decode("utf-8", "ignore").split())


class TreeView:
    """A flat tree whose nodes are addressed by index. `source` is empty if no text is stored."""

    def __init__(self, flat_tree: FlatSyntaxTree, source: bytes) -> None:
        nodes = flat_tree.nodes
        self.source = source
        # Indexing a memoryview is faster than indexing an array, and yields Python integers.
        self.parents = nodes[:, PARENT].data
        self.sizes = flat_tree.subtree_sizes.data
        self.starts = nodes[:, START_BYTE].data
        self.ends = nodes[:, END_BYTE].data
        self._labels = nodes[:, LABEL].data
        self._vocabulary = flat_tree.vocabulary

    def get_kind(self, node: int) -> str:
        """Return the kind of `node`, or "" for -1, the parent of the root."""
        return get_kind(self._vocabulary[self._labels[node]]) if node >= 0 else ""

    def get_text(self, node: int) -> str:
        return decode_name(self.source, self.starts[node], self.ends[node])

    def iter_children(self, node: int) -> Iterator[int]:
        sizes = self.sizes
        child = node + 1
        end = node + sizes[node]
        while child < end:
            yield child
            child += sizes[child]

    def get_last_child(self, node: int) -> int:
        """Return the last child of `node`, or -1 if it is a leaf."""
        sizes = self.sizes
        end = node + sizes[node]
        last_child = -1
        child = node + 1
        while child < end:
            last_child = child
            child += sizes[child]
        return last_child

    def get_previous_sibling(self, node: int) -> int:
        """Return the previous sibling of `node`, or -1 if it has none."""
        parents = self.parents
        parent = parents[node]
        sibling = node - 1
        if sibling == parent:
            return -1
        while parents[sibling] != parent:
            sibling = parents[sibling]
        return sibling
