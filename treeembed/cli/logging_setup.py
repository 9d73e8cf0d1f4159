"""Configures the `treeembed` logger for a command or a submitted job."""

import contextlib
import io
import logging
import sys
from collections.abc import Callable

from treeembed.common.exit_codes import EXIT_SUCCESS
from treeembed.reports.terminal import print_note

_TIMESTAMPED_FORMAT = "%(asctime)s %(levelname)s %(message)s"
_logger = logging.getLogger("treeembed")


class _StandardErrorHandler(logging.Handler):
    """Writes records to the current `sys.stderr`, with control characters escaped."""

    def __init__(self, rewrite_message: Callable[[str], str]) -> None:
        super().__init__()
        self._rewrite_message = rewrite_message

    def emit(self, record: logging.LogRecord) -> None:
        print_note(self._rewrite_message(self.format(record)))


def run_with_logging(
    command: Callable[[], int], level: int, rewrite_message: Callable[[str], str]
) -> int:
    """Run `command`, and write the records from `level` up to standard error.

    Args:
        command: Returns an exit status.
        level: Below WARNING, each line has a timestamp and a level name.
        rewrite_message: Removes credentials from a line, and translates its keywords.
    """
    handler = _StandardErrorHandler(rewrite_message)
    if level < logging.WARNING:
        handler.setFormatter(logging.Formatter(_TIMESTAMPED_FORMAT))
    previous_level = _logger.level
    _logger.setLevel(level)
    _logger.addHandler(handler)
    try:
        return command()
    except Exception:
        _log_traceback()
        raise
    finally:
        _logger.removeHandler(handler)
        _logger.setLevel(previous_level)


def _log_traceback() -> None:
    """Log where an expected error was raised. An unexpected one always prints its traceback."""
    import traceback

    from treeembed.common.errors import TreeembedError

    if _logger.isEnabledFor(logging.DEBUG) and isinstance(
        sys.exception(), TreeembedError | OSError
    ):
        for line in traceback.format_exc().splitlines():
            _logger.debug("%s", line)


def run_quietly(command: Callable[[], int]) -> int:
    """Run `command`, and show its standard error only if it returns a failure status."""
    with contextlib.redirect_stderr(io.StringIO()) as captured:
        status = command()
    if status != EXIT_SUCCESS:
        sys.stderr.write(captured.getvalue())
    return status
