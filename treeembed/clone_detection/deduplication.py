"""Keep-or-drop decisions for the trees of a corpus, and their output as Parquet files."""

import re
import uuid
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from treeembed.clone_detection.equivalence_classes import EquivalenceClasses, RowFlags
from treeembed.clone_detection.join import Edges
from treeembed.clone_detection.tree_table import IDENTIFYING_COLUMNS, TreeTable
from treeembed.clone_detection.unchecked import list_unchecked_inputs
from treeembed.common.errors import TreeembedError
from treeembed.config.specs import ClonesSpec
from treeembed.distances.threshold import compute_similarities
from treeembed.execution.executor import Executor
from treeembed.execution.shared_storage import create_sentinel_file
from treeembed.readers import languages, records
from treeembed.storage.backend import StorageBackend
from treeembed.storage.layout import MARKER_FILE, STAGING_DIRECTORY
from treeembed.storage.outputs import require_output_directory
from treeembed.store.chunk_table import is_record_file

ROWS_PER_FILE = 500_000
_OUTPUT_FILE_PATTERN = re.compile(
    rf"dedup-[0-9]+\.parquet|{STAGING_DIRECTORY}/(_dedup-.*|[0-9a-f]{{32}}\.partial)"
)


def require_decisions_directory(storage: StorageBackend) -> None:
    """Raise unless `storage` is empty or contains only the output of a previous deduplication."""

    def is_previous_output() -> bool:
        names = storage.list_files("").keys() - {".DS_Store"}
        return MARKER_FILE in names and all(
            map(_OUTPUT_FILE_PATTERN.fullmatch, names - {MARKER_FILE})
        )

    require_output_directory(storage, is_previous_output)


def require_complete_store(tree_table: TreeTable, spec: ClonesSpec) -> None:
    """Raise if the input is a store that lacks the text or the records that decisions need."""
    (side,) = tree_table.sides
    if side.store is None:
        return
    location = side.store.storage.location
    is_parent_array = pc.equal(tree_table.metadata["language"], records.LANGUAGE).to_numpy()
    if spec.overlap_threshold and not tree_table.has_text and not is_parent_array.all():
        raise TreeembedError(
            f"{location} stores no text, so `dedup` cannot compare content; run it on the input "
            "files, index them with `text=True`, or pass `min_overlap=0` to compare only tree "
            "structure"
        )
    for chunk in side.chunk_records:
        if chunk.lacks_record_metadata(side.unit):
            raise TreeembedError(
                f"{location} does not list the records of {chunk.path} that produced no tree, "
                f'because format 1 did not store them; re-index the source "{chunk.source}"'
            )


def build_decisions(
    tree_table: TreeTable,
    classes: EquivalenceClasses | None,
    star_edges: Edges,
    row_flags: RowFlags,
) -> pa.Table:
    """Keep the first row of each cluster center, as the representative of the cluster's rows.

    The result has the rows of `tree_table`, followed by one for each input that produced no tree.
    """
    metadata = tree_table.metadata
    representatives = np.arange(len(tree_table))
    edits = np.zeros(len(tree_table), np.int32)
    if classes:
        centers = np.arange(len(classes))
        centers[star_edges.second] = star_edges.first
        class_edits = np.zeros(len(classes), np.int32)
        class_edits[star_edges.second] = star_edges.edits
        representatives[classes.rows] = np.repeat(classes.first_rows[centers], classes.row_counts)
        edits[classes.rows] = np.repeat(class_edits, classes.row_counts)
    is_kept = representatives == np.arange(len(tree_table))
    sizes = tree_table.get_column("size")
    decision_columns = {
        "group": (np.cumsum(is_kept) - 1)[representatives],
        "keep": is_kept,
        "representative": metadata["id"].take(representatives),
        "edits": edits,
        "similarity": compute_similarities(edits, np.maximum(sizes, sizes[representatives])),
        "record_id": _compute_record_ids(tree_table),
        "carried": metadata["carried"],
        "reason": pc.case_when(
            pc.make_struct(row_flags.is_skipped_test, row_flags.is_small, row_flags.lacks_words),
            "test (--skip-tests)",
            "under the size floor (--min-nodes)",
            "the sentence has no words to compare",
        ),
    }
    table = pa.table({name: metadata[name] for name in IDENTIFYING_COLUMNS} | decision_columns)
    unchecked_rows = _build_unchecked_rows(tree_table, first_group=int(is_kept.sum()))
    return pa.concat_tables([table, pa.Table.from_pylist(unchecked_rows, table.schema)])


def _compute_record_ids(tree_table: TreeTable) -> pa.ChunkedArray:
    """Return the id of each row's record or sentence, and null for a file of source code."""
    (side,) = tree_table.sides
    table = tree_table.metadata
    record_paths = [path for path in table["path"].unique().to_pylist() if is_record_file(path)]
    is_record = pc.is_in(table["path"], pa.array(record_paths, pa.string()))
    is_code = pc.is_in(table["language"], pa.array(languages.LANGUAGE_NAMES))
    record_ids = table["name"]
    if side.unit == "function":
        prefixes = pc.replace_substring_regex(table["qualified_name"], ":[^:]*$", "")
        record_ids = pc.if_else(is_code, prefixes, record_ids)
        stored_ids = {
            f"{chunk.source}\0{chunk.path}\0{record.line}": record.record_id
            for chunk in side.chunk_records
            for record in chunk.record_metadata or ()
            if not record.skip_reason
        }
        lines = table["start_line"].cast(pa.string())
        keys = pc.binary_join_element_wise(table["source"], table["path"], lines, "\0")
        indices = pc.index_in(keys, pa.array(list(stored_ids), pa.string()))
        overrides = pa.array(list(stored_ids.values()), pa.string()).take(indices)
        record_ids = pc.coalesce(overrides, record_ids)
    return pc.if_else(pc.and_not(is_code, is_record), None, record_ids)


def _build_unchecked_rows(tree_table: TreeTable, first_group: int) -> list[dict[str, object]]:
    unchecked_rows: list[dict[str, object]] = []
    occurrences: Counter[str] = Counter()
    unchecked_inputs = list_unchecked_inputs(tree_table.sides[0].chunk_records)
    for group, item in enumerate(unchecked_inputs, first_group):
        key = f"{item.source}\0{item.path}\0\0{item.line}"
        row_id = xxhash.xxh3_128_hexdigest(f"{key}\0{occurrences[key]}".encode())
        occurrences[key] += 1
        record_id = item.record and item.record.record_id
        unchecked_rows.append(
            {
                "id": row_id,
                "source": item.source,
                "path": item.path,
                "name": record_id or item.function_name or None,
                "start_line": item.line,
                "end_line": item.line,
                "language": item.record and item.record.language,
                "group": group,
                "keep": True,
                "representative": row_id,
                "record_id": record_id,
                "carried": item.record and item.record.carried,
                "reason": item.reason,
            }
        )
    return unchecked_rows


def write_decisions(decisions: pa.Table, storage: StorageBackend, executor: Executor) -> None:
    """Write all files to the staging directory on workers, then replace the previous output."""
    storage.write_bytes(MARKER_FILE, b"")
    previous_names = storage.list_files("")
    attempt_id = uuid.uuid4().hex
    tasks = [
        (f"{STAGING_DIRECTORY}/_dedup-{attempt_id}-{start}", decisions.slice(start, ROWS_PER_FILE))
        for start in range(0, len(decisions), ROWS_PER_FILE)
    ]
    with create_sentinel_file(storage) as path_check:
        executor.require_shared_paths([path_check])
        staged_names = list(executor.map_tasks(_write_parquet_file, tasks, storage))
    for name in filter(_OUTPUT_FILE_PATTERN.fullmatch, previous_names):
        storage.delete_file(name)
    for index, name in enumerate(staged_names):
        storage.move_file(name, f"dedup-{index:05}.parquet")
    # The file has already been moved, but deleting it also removes the empty staging directory.
    storage.delete_file(staged_names[0])


def _write_parquet_file(task: tuple[str, pa.Table], storage: StorageBackend) -> str:
    name, rows = task
    sink = pa.BufferOutputStream()
    pq.write_table(rows, sink, compression="zstd")
    storage.write_bytes(name, sink.getvalue().to_pybytes())
    return name
