"""All trees of the compared sets, compressed in a temporary file, for exact counts on demand."""

import bisect
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treeembed.common.arrays import Int32Array, Int64Array, split_by_budget
from treeembed.common.disk import add_path_to_errors
from treeembed.comparison.tree_sample import TreeSample
from treeembed.store.rows import SPAN_COLUMNS, TREE_COLUMNS
from treeembed.trees.forest import Forest

_MAX_IN_MEMORY_BYTES = 32 << 20
_MAX_BLOCK_NODES = 20_000
_MAX_BATCH_NODES = 200_000
_WRITE_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class _Block(NamedTuple):
    """One Arrow stream in the file. `first_tree` is an index among the trees of its set."""

    first_tree: int
    node_count: int
    byte_offset: int
    byte_count: int


class TreeArchive:
    """The trees of each set in order of arrival, with only the `TREE_COLUMNS` of their rows.

    The file is deleted with this object.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._blocks: dict[str, list[_Block]] = defaultdict(list)
        self._tree_sizes: dict[str, list[Int32Array]] = defaultdict(list)
        self._plain_relations: dict[str, str] = {}
        self._tree_counts: dict[str, int] = defaultdict(int)

    def add_batch(self, set_name: str, batch: TreeSample) -> None:
        forest = batch.forest
        nodes = forest.to_arrow()
        table = pa.table(
            {
                **{name: batch.rows[name] for name in TREE_COLUMNS},
                **dict(zip(nodes.schema.names, nodes.columns, strict=True)),
                **dict(zip(SPAN_COLUMNS, map(forest.group_by_tree, batch.spans.T), strict=True)),
                "key": batch.keys,
                "document_key": batch.documents,
            }
        )
        tree_sizes = forest.tree_sizes
        for rows in split_by_budget(tree_sizes, _MAX_BLOCK_NODES):
            stream = pa.BufferOutputStream()
            with pa.ipc.new_stream(stream, table.schema, options=_WRITE_OPTIONS) as writer:
                writer.write_table(table[rows])
            with add_path_to_errors(Path(tempfile.gettempdir())):
                byte_offset = self._file.seek(0, 2)
                byte_count = self._file.write(stream.getvalue())
            first_tree = self._tree_counts[set_name] + rows.start
            block = _Block(first_tree, int(tree_sizes[rows].sum()), byte_offset, byte_count)
            self._blocks[set_name].append(block)
        self._plain_relations.update(batch.plain_relations)
        self._tree_counts[set_name] += len(forest)
        self._tree_sizes[set_name].append(tree_sizes.astype(np.int32))

    def get_tree_sizes(self, set_name: str) -> Int64Array:
        return np.concatenate(self._tree_sizes[set_name], dtype=np.int64)

    def iter_batches(self, set_name: str) -> Iterator[TreeSample]:
        blocks = self._blocks[set_name]
        for group in split_by_budget([block.node_count for block in blocks], _MAX_BATCH_NODES):
            yield self._read_blocks(blocks[group])

    def locate_tree(self, set_name: str, tree_index: int) -> tuple[TreeSample, int]:
        """Return a batch that contains the tree `tree_index` of a set, and its index there."""
        blocks = self._blocks[set_name]
        block = blocks[bisect.bisect(blocks, tree_index, key=lambda block: block.first_tree) - 1]
        return self._read_blocks([block]), tree_index - block.first_tree

    def _read_blocks(self, blocks: Sequence[_Block]) -> TreeSample:
        tables = []
        for block in blocks:
            with self._lock:
                self._file.seek(block.byte_offset)
                content = self._file.read(block.byte_count)
            tables.append(pa.ipc.open_stream(content).read_all())
        table = pa.concat_tables(tables)
        return TreeSample(
            Forest.from_arrow(table),
            self._plain_relations,
            np.column_stack([pc.list_flatten(table[column]) for column in SPAN_COLUMNS]),
            table.select(TREE_COLUMNS),
            table["key"].to_numpy(),
            table["document_key"].to_numpy(),
        )
