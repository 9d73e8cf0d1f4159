"""The warning that counts the input which a command did not read."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

from treeembed.common.formatting import format_skipped

_logger = logging.getLogger(__name__)
_pending_counts: ContextVar[Counter[str] | None] = ContextVar("pending_counts", default=None)


def report_skipped(counts: Mapping[str, int]) -> None:
    """Log `counts` by reason, or add them to the enclosing `merge_skipped_reports` block."""
    pending_counts = _pending_counts.get()
    if pending_counts is not None:
        pending_counts.update(counts)
    elif any(counts.values()):
        _logger.warning("%s", format_skipped(counts))


@contextlib.contextmanager
def merge_skipped_reports() -> Iterator[None]:
    """Sum the reports made in a block or a decorated function, and report them once at its end."""
    counts: Counter[str] = Counter()
    token = _pending_counts.set(counts)
    try:
        yield
    finally:
        _pending_counts.reset(token)
        report_skipped(counts)
