"""Child processes that end, with their descendants, when their task is cancelled or times out."""

import contextlib
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextvars import ContextVar

_POLL_INTERVAL_SECONDS = 0.1
_TERMINATION_TIMEOUT_SECONDS = 1.0
_cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


@contextlib.contextmanager
def cancel_processes_on(event: threading.Event) -> Iterator[None]:
    """Make `run_process` in this thread raise CancelledError once `event` is set."""
    token = _cancellation.set(event)
    try:
        yield
    finally:
        _cancellation.reset(token)


def run_process(
    command: Sequence[str], environment: Mapping[str, str], stdin_text: str, timeout_seconds: float
) -> subprocess.CompletedProcess[str]:
    """Run `command` and capture its output. On any exception, terminate its process tree.

    The child stays in our process group, because ssh can prompt only from the foreground group.
    """
    cancellation = _cancellation.get()
    deadline = time.monotonic() + timeout_seconds
    with contextlib.ExitStack() as stack:
        # `communicate` does not resume writing to a pipe after a timeout, so the input is a file.
        stdin = stack.enter_context(tempfile.TemporaryFile()) if stdin_text else None
        if stdin:
            stdin.write(os.fsencode(stdin_text))
            stdin.seek(0)
        process = stack.enter_context(
            subprocess.Popen(
                command,
                env=environment,
                stdin=stdin or subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        )
        stack.callback(_terminate_process_tree, process)
        while time.monotonic() < deadline:
            if cancellation and cancellation.is_set():
                raise CancelledError
            with contextlib.suppress(subprocess.TimeoutExpired):
                stdout, stderr = map(os.fsdecode, process.communicate(None, _POLL_INTERVAL_SECONDS))
                return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
        raise subprocess.TimeoutExpired(command, timeout_seconds)


def _terminate_process_tree(root: subprocess.Popen[bytes]) -> None:
    if root.poll() is not None:
        return
    import psutil

    # A suspended process cannot start a child that this traversal would miss.
    processes = [psutil.Process(root.pid)]
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.suspend()
            processes.extend(process.children())
    # SIGTERM comes first so that ssh can restore the terminal's echo.
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.terminate()
            process.resume()
    deadline = time.monotonic() + _TERMINATION_TIMEOUT_SECONDS
    for process in processes:
        with contextlib.suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)
            process.kill()
