"""Runs stages on Ray Data, and single functions as Ray tasks.

Each dataset row is one serialized item, so that Ray neither splits nor merges items.
"""

import contextlib
import logging
import pickle
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import ray
import ray.data
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from treeembed.common import process
from treeembed.common.errors import TreeembedError
from treeembed.common.urls import redact_credentials
from treeembed.execution import ray_internals
from treeembed.execution.actor_pool import plan_actor_pool
from treeembed.execution.ray_session import get_max_capacity, list_worker_nodes, require_gpus
from treeembed.execution.shared_storage import SharedPathCheck, verify_shared_paths
from treeembed.execution.stage import ExpandingStage, Stage, StatefulStage

Result = TypeVar("Result")
_ONE_ITEM_PER_BATCH = {"batch_size": 1, "batch_format": "pyarrow", "zero_copy_batch": True}
# The coordinator holds its CPUs while it waits, so a small share leaves room for its tasks.
_COORDINATOR_CPUS = 0.1
_PENDING_TASKS_PER_CPU = 8
_PENDING_ITEMS_PER_ACTOR = 2
_CORES_PER_EXPANDING_TASK = 2
_logger = logging.getLogger(__name__)

# Ray compares the pool's size with the number of tasks, not with the items that they expand to.
warnings.filterwarnings("ignore", "The minimum number of concurrent actors for .*_StageActor")


class _WorkerRequirements(NamedTuple):
    """Verified before each task, because nodes may join while a job runs."""

    path_checks: Sequence[SharedPathCheck]
    requires_gpu: bool

    def verify_worker(self) -> None:
        verify_shared_paths(self.path_checks)
        if self.requires_gpu:
            from treeembed.common.devices import require_cuda

            require_cuda()

    def wrap_function(self, function: Callable[..., Result]) -> Callable[..., Result]:
        def verify_and_call(*arguments: object) -> Result:
            self.verify_worker()
            return function(*arguments)

        name = getattr(function, "__name__", "task")
        verify_and_call.__name__ = verify_and_call.__qualname__ = name
        return verify_and_call


class _StageActor:
    """Runs consecutive stages, of which one is stateful."""

    def __init__(self, stages_reference: ray.ObjectRef, requirements: _WorkerRequirements) -> None:
        self._stages: Sequence[Stage] = ray.get(stages_reference)
        self._requirements = requirements
        (stage,) = (stage for stage in self._stages if isinstance(stage, StatefulStage))
        self._state_stack = contextlib.ExitStack()
        self._state = self._state_stack.enter_context(stage.open_state(*stage.arguments))
        process.reduce_gc_frequency()

    def __call__(self, batch: pa.Table) -> pa.Table:
        # Ray would restart an actor whose constructor raised, instead of reporting the error.
        self._requirements.verify_worker()
        item = _deserialize_item(batch)
        for stage in self._stages:
            if isinstance(stage, StatefulStage):
                item = stage.function(item, lambda: self._state)
            else:
                item = stage.function(item, *stage.arguments)
        return _serialize_item(item)


class RayExecutor:
    """Implements `Executor` on the connected Ray cluster.

    Args:
        gpu_count: The GPUs to use, which must then work. None uses those that are present.
        path_checks: Checks that every worker must pass.
    """

    name = "ray"

    def __init__(
        self, gpu_count: int | None = None, path_checks: Sequence[SharedPathCheck] = ()
    ) -> None:
        if gpu_count:
            require_gpus(gpu_count)
        self._gpu_count = gpu_count
        self._path_checks = tuple(path_checks)
        self._argument_references: dict[int, tuple[object, ray.ObjectRef]] = {}

    def run_stages(
        self, tasks: Sequence[Any], stages: Sequence[Stage]
    ) -> Generator[Any, None, None]:
        if not tasks:
            return
        # The class name identifies this run's actors.
        actor_class = type(f"{uuid.uuid4().hex[:8]}{_StageActor.__name__}", (_StageActor,), {})
        with use_quiet_data_context():
            dataset = ray.data.from_arrow([_serialize_item(task) for task in tasks])
        if isinstance(stages[0], ExpandingStage):
            dataset = self._add_expanding_stage(dataset, stages[0], len(tasks))
            stages = stages[1:]
        dataset = self._add_mapping_stages(dataset, stages, actor_class)
        try:
            with _filter_ray_data_log(), _unwrap_worker_errors():
                batches = dataset.iter_batches(batch_size=1, batch_format="pyarrow")
                yield from map(_deserialize_item, batches)
        except BaseException:
            # After a failure Ray Data keeps its actors, and their GPUs, until the driver exits.
            ray_internals.kill_actors(actor_class.__name__)
            raise

    def map_tasks(
        self,
        function: Callable[..., Result],
        tasks: Sequence[Any],
        *arguments: object,
        on_gpus: bool = False,
    ) -> Iterator[Result]:
        # An argument is sent to the cluster once, and reused if the next call has it too.
        self._argument_references = {
            id(value): self._argument_references.get(id(value)) or (value, ray.put(value))
            for value in arguments
        }
        references = [self._argument_references[id(value)][1] for value in arguments]
        resources = ray.cluster_resources()
        uses_gpu = on_gpus and bool(self._gpu_count or resources.get("GPU"))
        # Without `max_calls=0`, Ray starts a new process for each task that takes a GPU.
        remote_function = ray.remote(num_gpus=int(uses_gpu), max_calls=0)(
            self._get_requirements(on_gpus).wrap_function(function)
        )
        max_pending_count = _PENDING_TASKS_PER_CPU * resources.get("CPU", 1)
        pending: deque[ray.ObjectRef] = deque()
        with _unwrap_worker_errors():
            for task in tasks:
                pending.append(remote_function.remote(task, *references))
                if len(pending) > max_pending_count:
                    yield ray.get(pending.popleft())
            while pending:
                yield ray.get(pending.popleft())

    def run_coordinator(
        self, function: Callable[["RayExecutor"], Result], memory_bytes: int
    ) -> Result:
        gpu_count, path_checks = self._gpu_count, self._path_checks
        # A request that no node can satisfy would wait indefinitely.
        node_memories = (node.get("memory", 0) for node in list_worker_nodes().values())
        memory_bytes = int(min(memory_bytes, max(node_memories, default=0) / 2))

        def coordinate_tasks() -> Result:
            return function(RayExecutor(gpu_count, path_checks))

        remote_function = ray.remote(num_cpus=_COORDINATOR_CPUS, memory=memory_bytes)(
            self._get_requirements().wrap_function(coordinate_tasks)
        )
        with _unwrap_worker_errors():
            return ray.get(remote_function.remote())

    def require_shared_paths(self, checks: Sequence[SharedPathCheck]) -> None:
        if not checks:
            return
        node_ids = list_worker_nodes().keys() - {ray.get_runtime_context().get_node_id()}
        remote_function = ray.remote(num_cpus=0)(verify_shared_paths)
        strategies = (NodeAffinitySchedulingStrategy(node_id, soft=True) for node_id in node_ids)
        with _unwrap_worker_errors():
            ray.get(
                [
                    remote_function.options(scheduling_strategy=strategy).remote(checks)
                    for strategy in strategies
                ]
            )
        self._path_checks += tuple(checks)

    def require_usable_gpu(self) -> None:
        """Raise `TreeembedError` if GPUs were requested and PyTorch cannot use one on a worker."""
        if self._gpu_count:
            list(self.map_tasks(lambda task: None, [None], on_gpus=True))

    def _get_requirements(self, on_gpus: bool = False) -> _WorkerRequirements:
        return _WorkerRequirements(self._path_checks, on_gpus and bool(self._gpu_count))

    def _add_expanding_stage(
        self, dataset: ray.data.Dataset, stage: Stage, task_count: int
    ) -> ray.data.Dataset:
        call_stage = self._bind_stage(stage)

        def expand_batch(batch: pa.Table) -> Iterator[pa.Table]:
            yield from map(_serialize_item, call_stage(batch))

        expand_batch.__name__ = stage.function.__name__
        # Each concurrent task is a process with seconds of imports, and a disk needs only a few.
        concurrency = None
        if not stage.resources.is_network_bound:
            max_task_count = get_max_capacity("CPU") / _CORES_PER_EXPANDING_TASK
            concurrency = max(1, int(min(max_task_count, task_count)))
        return dataset.map_batches(
            expand_batch,
            num_cpus=stage.resources.cpus,
            compute=ray.data.TaskPoolStrategy(size=concurrency),
            **_ONE_ITEM_PER_BATCH,
        )

    def _add_mapping_stages(
        self, dataset: ray.data.Dataset, stages: Sequence[Stage], actor_class: type
    ) -> ray.data.Dataset:
        stateful_stage = next((s for s in stages if isinstance(s, StatefulStage)), None)
        if stateful_stage is None:
            return self._add_task_stages(dataset, stages)
        resources = stateful_stage.resources
        pool = plan_actor_pool(resources, self._gpu_count)
        _logger.info("actor pool: %s", pool)
        start_index, end_index = 0, len(stages)
        if not pool.runs_all_stages:
            start_index = stages.index(stateful_stage)
            end_index = start_index + 1
        dataset = self._add_task_stages(dataset, stages[:start_index]).map_batches(
            actor_class,
            fn_constructor_args=(
                ray.put(stages[start_index:end_index]),
                self._get_requirements(resources.can_use_gpu),
            ),
            compute=ray.data.ActorPoolStrategy(
                min_size=pool.min_size,
                initial_size=pool.initial_size,
                max_size=pool.max_size,
                max_tasks_in_flight_per_actor=_PENDING_ITEMS_PER_ACTOR,
            ),
            num_cpus=resources.cpus,
            num_gpus=pool.gpus_per_actor,
            **_ONE_ITEM_PER_BATCH,
        )
        return self._add_task_stages(dataset, stages[end_index:])

    def _add_task_stages(
        self, dataset: ray.data.Dataset, stages: Sequence[Stage]
    ) -> ray.data.Dataset:
        for stage in stages:

            def map_batch(batch: pa.Table, call_stage: Any = self._bind_stage(stage)) -> pa.Table:  # noqa: B008
                return _serialize_item(call_stage(batch))

            map_batch.__name__ = stage.function.__name__
            dataset = dataset.map_batches(
                map_batch, num_cpus=stage.resources.cpus, **_ONE_ITEM_PER_BATCH
            )
        return dataset

    def _bind_stage(self, stage: Stage) -> Callable[[pa.Table], Any]:
        function = self._get_requirements().wrap_function(stage.function)
        arguments_reference = ray.put(stage.arguments)
        return lambda batch: function(_deserialize_item(batch), *ray.get(arguments_reference))


def _serialize_item(item: object) -> pa.Table:
    data = pickle.dumps(item, protocol=5)
    offsets = pa.array([0, len(data)], pa.int64()).buffers()[1]
    payload = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(data)])
    return pa.table({"payload": payload})


def _deserialize_item(batch: pa.Table) -> Any:
    return pickle.loads(batch["payload"][0].as_buffer())


def use_quiet_data_context() -> contextlib.AbstractContextManager[Any]:
    """Apply treeembed's Ray Data settings. A dataset keeps those under which it was created."""
    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    context.raise_original_map_exception = True
    # An expanding stage then emits each item as soon as it is ready.
    context.target_max_block_size = 1 << 20
    return ray.data.DataContext.current(context)


@contextlib.contextmanager
def _filter_ray_data_log() -> Iterator[None]:
    """Show Ray Data's whole log at DEBUG, its warnings at INFO, and otherwise nothing."""
    data_logger = logging.getLogger("ray.data")
    previous_level = data_logger.level
    if not _logger.isEnabledFor(logging.DEBUG):
        is_informative = _logger.isEnabledFor(logging.INFO)
        data_logger.setLevel(logging.WARNING if is_informative else logging.CRITICAL)
    try:
        yield
    finally:
        data_logger.setLevel(previous_level)


@contextlib.contextmanager
def _unwrap_worker_errors() -> Iterator[None]:
    """Re-raise a worker's error with its original type, if the user can act on it."""
    try:
        yield
    except RayError as error:
        cause: BaseException | None = error
        while isinstance(cause, RayError):
            cause = getattr(cause, "cause", None)
        if isinstance(cause, TreeembedError | OSError):
            # Ray's message has the worker's address, process id and traceback.
            for line in redact_credentials(str(error)).splitlines():
                _logger.info("worker error: %s", line)
            # Ray Data adds a note about its retry settings.
            vars(cause).pop("__notes__", None)
            raise cause from None
        raise
