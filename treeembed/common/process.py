"""Process-wide settings. Apply persistent ones only in processes that treeembed starts."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator, Mapping


def reduce_gc_frequency() -> None:
    """Freeze existing objects and raise the GC threshold: each collection traverses all imports."""
    gc.freeze()
    gc.set_threshold(200_000)


def block_imports(*module_names: str) -> None:
    """Make importing `module_names` fail, so that libraries skip these optional dependencies."""

    class ImportBlocker:
        def find_spec(self, name: str, path: object = None, target: object = None) -> None:
            if name in module_names:
                raise ModuleNotFoundError(f"the import of {name} is blocked", name=name)

    sys.meta_path.insert(0, ImportBlocker())


@contextlib.contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set the environment `variables` for the duration of the block."""
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
