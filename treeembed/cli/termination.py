"""Exit statuses for errors and signals. Status 1 is reserved for a failed check."""

import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from typing import NoReturn

from treeembed.cli.flag_names import translate_keywords
from treeembed.cli.redaction import redact_message
from treeembed.common.errors import TreeembedError
from treeembed.common.exit_codes import EXIT_ERROR

_SIGNAL_EXIT_OFFSET = 128
# Their options are job keys, not flags. A submitted job's driver has no command.
_JOB_COMMANDS = ("run", "submit", None)
_TERMINATION_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
# `timeout` and service managers signal the process and then its group. The duplicate must not
# interrupt the cleanup.
_DUPLICATE_SIGNAL_SECONDS = 1.0
_REDELIVERY_DELAY_SECONDS = 0.05


class _SignalHandler:
    """Raises `KeyboardInterrupt` in the main thread for each termination signal."""

    def __init__(self) -> None:
        self.signal_number: int | None = None
        self.is_exiting = False
        self._ignore_until = 0.0

    def install(self) -> None:
        sys.unraisablehook = self._redeliver_interrupt
        for name in _TERMINATION_SIGNALS:
            number = getattr(signal, name, None)
            # `nohup` and background jobs start with a signal ignored.
            if number and signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._handle_signal)

    def _handle_signal(self, signal_number: int, frame: object) -> None:
        if time.monotonic() < self._ignore_until:
            return
        self.signal_number = signal_number
        self._ignore_until = time.monotonic() + _DUPLICATE_SIGNAL_SECONDS
        if self.is_exiting:
            os._exit(_SIGNAL_EXIT_OFFSET + signal_number)
        raise KeyboardInterrupt

    def _redeliver_interrupt(self, unraisable: "sys.UnraisableHookArgs") -> None:
        """Python discards an exception in a finalizer or a C callback, so send the signal again."""
        if self.signal_number is None:
            sys.__unraisablehook__(unraisable)
        elif isinstance(unraisable.exc_value, KeyboardInterrupt):
            self._ignore_until = 0.0
            target = (os.getpid(), self.signal_number)
            threading.Timer(_REDELIVERY_DELAY_SECONDS, os.kill, target).start()


_signal_handler = _SignalHandler()


def run_and_exit(command: Callable[[], int]) -> NoReturn:
    """Run `command` with signal handlers, and exit. Only for a process that treeembed owns."""
    status = EXIT_ERROR
    try:
        _signal_handler.install()
        _set_native_exit_status(EXIT_ERROR)
        status = command()
    except BaseException as error:  # Includes a Rust panic and a library's `sys.exit`.
        status = _report_error(error, sys.argv[1:])
    finally:
        _signal_handler.is_exiting = True
    if _signal_handler.signal_number:
        status = _SIGNAL_EXIT_OFFSET + _signal_handler.signal_number
    _set_native_exit_status(status)
    sys.exit(status)


def _set_native_exit_status(status: int) -> None:
    """Make C's `exit` end the process with `status`. The latest call takes precedence.

    OpenBLAS and OpenMP call `exit(1)` when they cannot allocate memory or start a thread.
    """
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError, MemoryError):
            import ctypes

            libc = ctypes.CDLL(None)
            libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(status), None)


def run_with_error_handling(command: Callable[[], int], arguments: Sequence[str] = ()) -> int:
    """Return the status of `command`, or report its error without the secrets in `arguments`."""
    try:
        status = command()
        sys.stdout.flush()
    except (Exception, KeyboardInterrupt) as error:
        return _report_error(error, arguments)
    return status


def rewrite_message(message: str, arguments: Sequence[str]) -> str:
    """Remove the secrets of `arguments` from `message`, and name options as the user wrote them."""
    message = redact_message(message, arguments)
    command = next((argument for argument in arguments if not argument.startswith("-")), None)
    return message if command in _JOB_COMMANDS else translate_keywords(message)


def _report_error(error: BaseException, arguments: Sequence[str]) -> int:
    # An extension module that is interrupted during its import raises ImportError instead.
    if isinstance(error, KeyboardInterrupt) or _signal_handler.signal_number:
        return _SIGNAL_EXIT_OFFSET + signal.SIGINT
    # `ray.init` installs a SIGTERM handler that calls `sys.exit` with the signal's number.
    if isinstance(error, SystemExit) and error.code == signal.SIGTERM:
        return _SIGNAL_EXIT_OFFSET + signal.SIGTERM
    # The status must not change if standard error is closed or memory is still exhausted.
    with contextlib.suppress(Exception):
        from treeembed.reports.terminal import print_note

        if isinstance(error, TreeembedError | OSError):
            lines = [rewrite_message(f"treeembed: {error}", arguments)]
        else:
            details = redact_message("".join(traceback.format_exception(error)), arguments)
            lines = [*details.splitlines(), f"treeembed: unexpected {type(error).__name__}"]
        for line in lines:
            print_note(line)
    return EXIT_ERROR
