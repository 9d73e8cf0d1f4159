"""Conversion between trees and the rows of a shard."""

import json
from collections.abc import Sequence
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from treeembed.common.arrays import FloatArray, UInt64Array
from treeembed.readers.chunks import ParseResult, TreeMetadata
from treeembed.results.core import Tree
from treeembed.store.marks import mark_tests
from treeembed.trees.annotations import (
    ANNOTATION_COLUMNS,
    ANNOTATION_SCHEMA,
    create_null_annotations,
    remove_annotation_text,
)

TREE_COLUMNS = tuple(Tree.__dataclass_fields__)
FOREST_COLUMNS = ("parents", "positions", "labels")
SPAN_COLUMNS = ("span_starts", "span_ends")
_CODE_SCHEMA = pa.schema(
    {
        "has_syntax_error": pa.bool_(),
        "is_test": pa.bool_(),
        "is_generated": pa.bool_(),
        "cell": pa.int32(),
        "cell_line": pa.int32(),
    }
)
# The columns that a format 1 shard lacks.
FORMAT_2_SCHEMA = pa.schema([*_CODE_SCHEMA, *ANNOTATION_SCHEMA])


def compute_tree_ids(source: str, path: str, tree_metadata: Sequence[TreeMetadata]) -> list[str]:
    prefix = f"{source}\0{path}\0"
    return [
        xxhash.xxh3_128_hexdigest(
            f"{prefix}{metadata.qualified_name}\0{metadata.occurrence}".encode()
        )
        for metadata in tree_metadata
    ]


def build_rows(files: Sequence[tuple[str, str, ParseResult]], keeps_text: bool) -> pa.RecordBatch:
    """Return all columns except the embedding, for each (source, path, result) in `files`."""
    combined = ParseResult.concat([result for _, _, result in files])
    forest = combined.forest
    ids: list[str] = []
    sources: list[str] = []
    paths: list[str] = []
    for source, path, result in files:
        ids += compute_tree_ids(source, path, result.tree_metadata)
        sources += repeat(source, len(result.tree_metadata))
        paths += repeat(path, len(result.tree_metadata))
    columns = list(zip(*combined.tree_metadata, strict=True)) or [()] * len(TreeMetadata._fields)
    fields = dict(zip(TreeMetadata._fields, columns, strict=True))
    texts = pa.array(fields["text"], pa.string()) if keeps_text else pa.nulls(len(ids), pa.string())
    annotations = combined.annotations
    if annotations is None:
        annotations = create_null_annotations(len(ids))
    elif not keeps_text:
        annotations = remove_annotation_text(annotations)
    nodes = forest.to_arrow()
    batch = pa.record_batch(
        {
            "id": pa.array(ids, pa.string()),
            "source": pa.array(sources, pa.string()),
            "path": pa.array(paths, pa.string()),
            "name": pa.array(fields["name"], pa.string()),
            "start_line": pa.array(fields["start_line"], pa.int64()),
            "end_line": pa.array(fields["end_line"], pa.int64()),
            "language": pa.array(fields["language"], pa.string()),
            "size": pa.array(forest.tree_sizes, pa.int32()),
            "qualified_name": pa.array(fields["qualified_name"], pa.string()),
            "text": texts,
            "carried": pa.array(fields["carried"], pa.string()),
            "digest": pa.array(forest.compute_digests(), pa.binary(16)),
            **{name: nodes[name] for name in FOREST_COLUMNS},
            "span_starts": forest.group_by_tree(combined.spans[:, 0]),
            "span_ends": forest.group_by_tree(combined.spans[:, 1]),
            **{field.name: pa.array(fields[field.name], field.type) for field in _CODE_SCHEMA},
            **{name: annotations[name].combine_chunks() for name in ANNOTATION_COLUMNS},
        }
    )
    is_test = pa.array(mark_tests(pa.table(batch)))
    return batch.set_column(batch.schema.get_field_index("is_test"), "is_test", is_test)


def append_embedding(rows: pa.Table, vectors: FloatArray) -> pa.Table:
    column = pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), vectors.shape[1])
    return rows.append_column("embedding", column)


def get_embeddings(rows: pa.Table, dimension: int) -> FloatArray:
    parts = [chunk.flatten().to_numpy() for chunk in rows["embedding"].chunks]
    return np.concatenate([np.empty(0, np.float32), *parts]).reshape(-1, dimension)


def split_hashes(column: pa.ChunkedArray) -> UInt64Array:
    """Return the first 16 bytes of each digest or id in `column` as two uint64 values."""
    prefixes = pc.binary_slice(column.cast(pa.binary()), 0, 16).cast(pa.binary(16)).combine_chunks()
    return np.frombuffer(prefixes.buffers()[1] or b"", "<u8", 2 * len(prefixes)).reshape(-1, 2)


def get_id_prefixes(rows: pa.Table) -> UInt64Array:
    """Return the first 64 bits of each row's id, which sort as the ids do."""
    return np.frombuffer(bytes.fromhex(split_hashes(rows["id"]).tobytes().decode()), ">u8")


def convert_to_trees(rows: pa.Table | pa.RecordBatch) -> list[Tree]:
    return [
        Tree(**row | {"carried": row["carried"] and json.loads(row["carried"])})
        for row in rows.select(TREE_COLUMNS).to_pylist()
    ]
