"""Runs stages on a thread pool, without Ray.

Each thread takes one item through every stage. The work is in compiled code or in child processes,
so the threads rarely contend for the GIL.
"""

import contextlib
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from treeembed.common.subprocesses import cancel_processes_on
from treeembed.common.threads import get_core_count
from treeembed.execution.shared_storage import SharedPathCheck
from treeembed.execution.stage import ExpandingStage, Stage, StatefulStage

Item = TypeVar("Item")
Result = TypeVar("Result")
_NETWORK_BOUND_THREAD_COUNT = 8


class LocalExecutor:
    """Implements `Executor` in this process."""

    name = "local"

    def run_stages(
        self, tasks: Sequence[Any], stages: Sequence[Stage]
    ) -> Generator[Any, None, None]:
        first_stage = stages[0]
        is_expanding = isinstance(first_stage, ExpandingStage)
        mapping_stages = stages[1:] if is_expanding else stages

        def expand_task(task: Any) -> Iterable[Any]:
            return first_stage.function(task, *first_stage.arguments) if is_expanding else [task]

        def process_item(item: Any) -> Any:
            if state and state.stage.requires_state(item):
                state.start_loading()
            for stage in mapping_stages:
                if state and stage is state.stage:
                    item = stage.function(item, state.get_value)
                else:
                    item = stage.function(item, *stage.arguments)
            return item

        producer_count = max(1, get_core_count() // 2)
        if first_stage.resources.is_network_bound:
            producer_count = _NETWORK_BOUND_THREAD_COUNT
        with contextlib.ExitStack() as stack:
            state = None
            for stage in stages:
                if stage.cleanup:
                    stack.callback(stage.cleanup)
                if isinstance(stage, StatefulStage):
                    state = stack.enter_context(_LazyState(stage))
            yield from _process_concurrently(tasks, expand_task, process_item, producer_count)

    def map_tasks(
        self,
        function: Callable[..., Result],
        tasks: Sequence[Any],
        *arguments: object,
        on_gpus: bool = False,
    ) -> Iterator[Result]:
        with contextlib.ExitStack() as stack:
            pool = ThreadPoolExecutor(get_core_count())
            stack.callback(pool.shutdown, cancel_futures=True)
            yield from pool.map(lambda task: function(task, *arguments), tasks)

    def run_coordinator(
        self, function: Callable[["LocalExecutor"], Result], memory_bytes: int
    ) -> Result:
        return function(self)

    def require_shared_paths(self, checks: Sequence[SharedPathCheck]) -> None:
        """Do nothing: threads share their process's file system."""


class _LazyState(contextlib.ExitStack):
    """Loads the state of `stage` in a background thread, at most once."""

    def __init__(self, stage: StatefulStage) -> None:
        super().__init__()
        self.stage = stage
        self._lock = threading.Lock()
        self._future: Future[Any] | None = None
        # Entered first, so the state is closed only after its loading thread has ended.
        self._state_stack = self.enter_context(contextlib.ExitStack())

    def start_loading(self) -> "Future[Any]":
        with self._lock:
            if self._future is None:
                self._future = self.enter_context(ThreadPoolExecutor(1)).submit(self._load_state)
            return self._future

    def get_value(self) -> Any:
        return self.start_loading().result()

    def _load_state(self) -> Any:
        return self._state_stack.enter_context(self.stage.open_state(*self.stage.arguments))


def _process_concurrently(
    tasks: Sequence[Any],
    expand_task: Callable[[Any], Iterable[Item]],
    process_item: Callable[[Item], Result],
    producer_count: int,
) -> Generator[Result, None, None]:
    """Process every item that `tasks` expand to, with about one item per core in memory."""
    completed: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
    capacity = threading.Semaphore(get_core_count() + 1)
    cancellation = threading.Event()

    @cancel_processes_on(cancellation)
    def submit_items(task: Any) -> int:
        item_count = 0
        for item in expand_task(task):
            capacity.acquire()
            if cancellation.is_set():
                capacity.release()
                break
            consumers.submit(process_item, item).add_done_callback(completed.put)
            item_count += 1
        return item_count

    consumers = ThreadPoolExecutor(get_core_count())
    producers = ThreadPoolExecutor(producer_count)
    try:
        producer_futures: set[Future[Any]] = {
            producers.submit(submit_items, task) for task in tasks
        }
        for future in producer_futures:
            future.add_done_callback(completed.put)
        pending_count = len(producer_futures)
        # An item can complete before its producer has returned the item count.
        while producer_futures or pending_count:
            future = completed.get()
            pending_count -= 1
            if future in producer_futures:
                producer_futures.remove(future)
                pending_count += future.result()
            else:
                capacity.release()
                yield future.result()
    finally:
        cancellation.set()
        capacity.release()
        producers.shutdown(cancel_futures=True)
        consumers.shutdown(cancel_futures=True)
