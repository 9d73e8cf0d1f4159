"""The node alignment of two clones, for the HTML report."""

from enum import IntEnum
from typing import NamedTuple

from treeembed.common.arrays import Int32Array, Int64Array


class NodeStatus(IntEnum):
    """How a node compares with the node that it is aligned to.

    Attributes:
        SAME: The label and the text are equal.
        REWORDED: The label is equal and the text differs. This costs no edit.
        RELABELLED: The label differs.
        UNMATCHED: The node is inserted or deleted.
    """

    SAME = 0
    REWORDED = 1
    RELABELLED = 2
    UNMATCHED = 3


class AlignedTree(NamedTuple):
    """One tree of an aligned pair, with its nodes in preorder.

    Attributes:
        text: The source text in UTF-8.
        starts: The byte offset in `text` at which each node starts.
        ends: The byte offset at which each node ends, exclusive.
        labels: The label of each node.
        statuses: The `NodeStatus` of each node.
    """

    text: bytes
    starts: Int32Array
    ends: Int32Array
    labels: list[str]
    statuses: Int64Array
