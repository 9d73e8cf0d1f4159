"""The stages that turn scan tasks into staged shards. Both executors run the same stages."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, cast

import pyarrow as pa
from threadpoolctl import threadpool_limits

from treeembed.common.threads import get_core_count
from treeembed.execution.ray_session import has_assigned_gpu
from treeembed.execution.stage import Resources, Stage, StatefulStage
from treeembed.loading.scanning import (
    FILE_WORK,
    ChunkBatch,
    FilesTask,
    RepositoryTask,
    ScanReport,
    ScanSettings,
)
from treeembed.loading.stages import PARSE_RESOURCES, RowBatch, build_scan_stage, parse_batch
from treeembed.models.config import Model
from treeembed.models.cpu_embedder import CpuEmbedder
from treeembed.models.embedder import Embedder, load_embedder
from treeembed.models.inputs import NodeInputs, compute_node_inputs
from treeembed.readers.isolation import stop_parser_processes
from treeembed.storage.backend import StorageBackend
from treeembed.store import rows, shards
from treeembed.store.chunk_table import ChunkRecord
from treeembed.store.manifest import Shard
from treeembed.trees.forest import Forest

if TYPE_CHECKING:
    from treeembed.models.torch_embedder import TorchEmbedder

# An actor holds its CPUs from start to end, so a small share leaves room for the tasks around it.
_EMBED_CPUS = 0.1
# If writes had to wait for a CPU behind parses whose output cannot move, Ray would keep the
# pipeline live by letting the scan run ahead, and spill the input to disk.
_WRITE_RESOURCES = Resources(cpus=0)
# Less input than this, even compressed, is embedded before another actor would have started.
_MIN_BYTES_PER_ACTOR = 1 << 20


@dataclass(frozen=True)
class IngestContext:
    settings: ScanSettings
    storage: StorageBackend
    model: Model


class StoredChunks(NamedTuple):
    """Chunks whose rows are copied from existing shards instead of being parsed again."""

    entries: Sequence[ChunkRecord]
    shards: Mapping[str, Shard]


class FeaturizedBatch(NamedTuple):
    """`inputs` is None if `batch` has no rows, or if the embedder featurizes as it pools."""

    batch: RowBatch
    inputs: NodeInputs | None


class WriteResult(NamedTuple):
    report: ScanReport
    shard: Shard | None


Task = FilesTask | RepositoryTask | StoredChunks


def build_embedding_stages(tasks: Sequence[Task], context: IngestContext) -> list[Stage]:
    """Return the stages that scan, parse, embed and write `tasks`."""
    max_workers = sum(map(_estimate_actor_count, tasks))
    return [
        build_scan_stage(tasks, context.settings),
        Stage(
            function=featurize_batch,
            arguments=(context,),
            resources=PARSE_RESOURCES,
            cleanup=stop_parser_processes,
        ),
        StatefulStage(
            function=embed_batch,
            arguments=(context.model,),
            resources=Resources(_EMBED_CPUS, can_use_gpu=True, max_workers=max_workers),
            open_state=_open_embedder,
            requires_state=_may_have_trees,
        ),
        Stage(function=write_batch, arguments=(context,), resources=_WRITE_RESOURCES),
    ]


def build_compaction_stages(context: IngestContext) -> list[Stage]:
    """Return the stage that copies `StoredChunks` to a new shard, with their embeddings."""
    return [Stage(function=compact_chunks, arguments=(context,), resources=PARSE_RESOURCES)]


def _estimate_actor_count(task: Task) -> float:
    if isinstance(task, FilesTask):
        return sum(file.size + FILE_WORK for file in task.files) / _MIN_BYTES_PER_ACTOR
    return math.inf if isinstance(task, RepositoryTask) else 1


def _may_have_trees(item: ChunkBatch | StoredChunks) -> bool:
    return isinstance(item, StoredChunks) or bool(item.chunks)


@contextlib.contextmanager
def _open_embedder(model: Model) -> Iterator[Embedder]:
    """Load `model` with one compute thread, because the executor runs one batch per core."""
    embedder = load_embedder(model, prefers_gpu=has_assigned_gpu())
    if isinstance(embedder, CpuEmbedder):
        with threadpool_limits(1, user_api="blas"):
            yield embedder
        return
    from treeembed.common.devices import limit_torch_threads

    with limit_torch_threads(get_core_count()):
        yield embedder


def load_stored_chunks(stored: StoredChunks, storage: StorageBackend) -> RowBatch:
    tables = {name: shards.read_shard(storage, shard) for name, shard in stored.shards.items()}
    slices = [
        tables[entry.shard].slice(entry.first_row, entry.trees)
        for entry in stored.entries
        if entry.shard
    ]
    table = pa.concat_tables(slices).combine_chunks()
    return RowBatch(ScanReport(entries=list(stored.entries)), table)


def featurize_batch(item: ChunkBatch | StoredChunks, context: IngestContext) -> FeaturizedBatch:
    """Parse or load the trees of `item`, and compute the encoder's inputs."""
    start_time = time.perf_counter()
    if isinstance(item, ChunkBatch):
        batch = parse_batch(item, context.settings)
        batch.report.counts["trees", "read"] = sum(entry.trees for entry in batch.report.entries)
    else:
        batch = load_stored_chunks(item, context.storage)
        assert batch.rows is not None
        batch = replace(batch, rows=batch.rows.drop_columns("embedding"))
    inputs = None
    architecture = context.model.config.architecture
    if batch.rows is not None and not architecture.is_attention_free:
        inputs = compute_node_inputs(Forest.from_arrow(batch.rows), architecture)
    _record_duration(batch.report, "parse", start_time)
    return FeaturizedBatch(batch, inputs)


def embed_batch(featurized: FeaturizedBatch, get_embedder: Callable[[], Embedder]) -> RowBatch:
    batch, inputs = featurized
    if batch.rows is None:
        return batch
    embedder = get_embedder()
    start_time = time.perf_counter()
    slot_counts = Counter[str]()
    if inputs is None:
        forest = Forest.from_arrow(batch.rows)
        vectors = embedder.embed_forest(forest)
        # Without attention, batches need no padding.
        slot_counts.update(filled=len(forest.parents), all=len(forest.parents))
    else:
        digests = batch.rows["digest"].to_pylist()
        vectors = cast("TorchEmbedder", embedder).embed_inputs(inputs, digests, slot_counts)
    batch.report.counts |= {("batch_slots", state): count for state, count in slot_counts.items()}
    batch.report.counts["trees", "embedded"] = len(vectors)
    _record_duration(batch.report, "embed", start_time)
    return replace(batch, rows=rows.append_embedding(batch.rows, vectors))


def write_batch(batch: RowBatch, context: IngestContext) -> WriteResult:
    if batch.rows is None:
        return WriteResult(batch.report, None)
    start_time = time.perf_counter()
    written = shards.write_shard(
        context.storage, batch.rows, batch.report.entries, context.model.hash
    )
    _record_duration(batch.report, "write", start_time)
    return WriteResult(replace(batch.report, entries=written.chunk_records), written.shard)


def compact_chunks(stored: StoredChunks, context: IngestContext) -> WriteResult:
    return write_batch(load_stored_chunks(stored, context.storage), context)


def _record_duration(report: ScanReport, stage_name: str, start_time: float) -> None:
    report.counts["stage_seconds", stage_name] = time.perf_counter() - start_time
