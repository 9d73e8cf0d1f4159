"""The interface of the local and Ray executors."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from treeembed.execution.shared_storage import SharedPathCheck
from treeembed.execution.stage import Stage

Result = TypeVar("Result")


class Executor(Protocol):
    name: str

    def run_stages(
        self, tasks: Sequence[Any], stages: Sequence[Stage]
    ) -> Generator[Any, None, None]:
        """Pass each of `tasks` through `stages`, and yield the outputs in any order."""

    def map_tasks(
        self,
        function: Callable[..., Result],
        tasks: Sequence[Any],
        *arguments: object,
        on_gpus: bool = False,
    ) -> Iterator[Result]:
        """Yield `function(task, *arguments)` in the order of `tasks`, on GPUs if `on_gpus`."""

    def run_coordinator(
        self, function: Callable[["Executor"], Result], memory_bytes: int
    ) -> Result:
        """Run `function`, which submits tasks of its own, on a worker with `memory_bytes` free."""

    def require_shared_paths(self, checks: Sequence[SharedPathCheck]) -> None:
        """Raise `PathNotSharedError` unless every worker passes `checks`."""
