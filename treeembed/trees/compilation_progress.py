"""Reporting of numba's compilations to the progress bars."""

import contextlib

from numba.core import event

from treeembed.common.progress import track_compilation


class _CompilationListener(event.Listener):
    """Numba holds a global lock while it compiles, and compiles a function's callees inside it."""

    def __init__(self) -> None:
        self._depth = 0
        self._stack = contextlib.ExitStack()

    def on_start(self, compilation: event.Event) -> None:
        self._depth += 1
        if self._depth == 1:
            self._stack.enter_context(track_compilation())

    def on_end(self, compilation: event.Event) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._stack.close()


def install_compilation_listener() -> None:
    event.register("numba:compile", _CompilationListener())
