"""Thread-level parallelism for compiled functions that release the GIL."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_OMP_PAUSE_SOFT = 1


def get_core_count() -> int:
    """Return the number of cores available to this process, or `OMP_NUM_THREADS` if set."""
    import pyarrow as pa

    return int(pa.cpu_count())


def map_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    if len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(get_core_count()) as pool:
        return list(pool.map(function, items))


def _release_openmp_threads() -> None:
    """Stop the calling thread's GNU OpenMP thread pools. The next parallel region restarts them.

    A forked child inherits a pool without its threads, and would wait for them indefinitely. FAISS,
    PyTorch and POT each load a separate copy of the runtime.
    """
    from threadpoolctl import ThreadpoolController

    for runtime in ThreadpoolController().select(prefix="libgomp").lib_controllers:
        if hasattr(runtime.dynlib, "omp_pause_resource_all"):
            runtime.dynlib.omp_pause_resource_all(_OMP_PAUSE_SOFT)


os.register_at_fork(before=_release_openmp_threads)
