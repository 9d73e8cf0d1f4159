"""Selection and lazy start of a run's executor."""

import contextlib
import logging

from treeembed.common.threads import get_core_count
from treeembed.config.specs import ExecutionSpec
from treeembed.execution.executor import Executor
from treeembed.execution.local_executor import LocalExecutor
from treeembed.execution.ray_session import is_ray_connected, open_ray_session
from treeembed.execution.shared_storage import create_sentinel_file
from treeembed.storage.backend import StorageBackend

# Below this much new input, Ray's start-up time is a noticeable part of the run.
LARGE_INPUT_BYTES = 2 << 30
# A quarter of the work holds the GIL, so threads saturate about this many cores.
_MAX_CORES_FOR_THREADS = 4
_logger = logging.getLogger(__name__)


class ExecutorProvider(contextlib.ExitStack):
    """Starts an executor on first use, and stops it on exit.

    Args:
        spec: The requested engine, cluster address and GPU count.
        output_storage: Storage that the workers write to, and must therefore share.
    """

    def __init__(self, spec: ExecutionSpec, output_storage: StorageBackend | None = None) -> None:
        super().__init__()
        self._spec = spec
        self._output_storage = output_storage
        self._executor: Executor | None = None

    def get_executor(self, input_bytes: int = 0) -> Executor:
        """Return the executor. On the first call, `input_bytes` informs the choice of `auto`."""
        if self._executor is None:
            self._executor = self._start_executor(input_bytes)
            _logger.info("engine: %s", self._executor.name)
        return self._executor

    def _start_executor(self, input_bytes: int) -> Executor:
        spec = self._spec
        is_large = input_bytes > LARGE_INPUT_BYTES and get_core_count() > _MAX_CORES_FOR_THREADS
        prefers_ray = spec.address or spec.gpus or is_ray_connected() or is_large
        if spec.engine == "local" or (spec.engine == "auto" and not prefers_ray):
            return LocalExecutor()
        self.enter_context(open_ray_session(spec.address))
        from treeembed.execution.ray_executor import RayExecutor

        executor = RayExecutor(spec.gpus)
        if self._output_storage:
            sentinel_check = self.enter_context(create_sentinel_file(self._output_storage))
            executor.require_shared_paths([sentinel_check])
        return executor
