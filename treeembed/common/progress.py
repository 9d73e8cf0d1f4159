"""Progress bars on standard error, and stage timings in the log."""

import contextlib
import logging
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Counts = Mapping[tuple[str, str], float]
_BAR_DELAY_SECONDS = 2.0
_BAR_INTERVAL_SECONDS = 0.2
_LINE_INTERVAL_SECONDS = 10.0
_COMPILING_NOTE = "compiling (first run only)"
_logger = logging.getLogger(__name__)
# The open bars, each with whether it is on a terminal.
_open_bars: list[tuple[Any, bool]] = []


@contextlib.contextmanager
def track_compilation() -> Iterator[None]:
    """Label the open bars during JIT compilation, and exclude its time from their estimates."""
    bars = list(_open_bars)
    for bar, is_interactive in bars:
        if is_interactive:
            bar.delay = 0
        bar.set_postfix_str(_COMPILING_NOTE, refresh=is_interactive)
    start_time = time.time()
    try:
        yield
    finally:
        end_time = time.time()
        for bar, _ in bars:
            bar.set_postfix_str("", refresh=False)
            # tqdm computes the rate from the time since its last redraw.
            bar.last_print_t += end_time - max(start_time, bar.last_print_t)


class Progress:
    """Shows a bar on a terminal, and a periodic line otherwise. A short step shows nothing.

    Args:
        is_shown: Whether to write progress to standard error. Timings are logged regardless.
        on_counts: Receives increments of a job's metrics, by family and label.
    """

    def __init__(
        self, is_shown: bool = True, on_counts: Callable[[Counts], object] | None = None
    ) -> None:
        self._is_shown = is_shown
        self._on_counts = on_counts
        self._stage_seconds: defaultdict[str, float] = defaultdict(float)

    def record_counts(self, counts: Counts) -> None:
        for (family, label), amount in counts.items():
            if family == "stage_seconds":
                self._stage_seconds[label] += amount
        if self._on_counts:
            self._on_counts(counts)

    @contextlib.contextmanager
    def time_stage(self, stage: str) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        self.record_counts({("stage_seconds", stage): time.perf_counter() - start_time})

    def log_stage_timings(self) -> None:
        """Log and reset the time of each stage, which is summed over the workers."""
        for stage, seconds in self._stage_seconds.items():
            _logger.info("stage %s: %.2f s", stage, seconds)
        self._stage_seconds.clear()

    def write_message(self, text: str) -> None:
        from tqdm import tqdm

        if self._is_shown:
            tqdm.write(text, sys.stderr)

    @contextlib.contextmanager
    def track_step(
        self, name: str, total: int | None, unit: str
    ) -> Iterator[Callable[[int], object]]:
        """Yield a function that advances the step `name` by an amount, out of `total`."""
        from tqdm import tqdm

        is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        _logger.info("%s: started", name)
        start_time = time.perf_counter()
        with tqdm(
            desc=name,
            total=total,
            unit=unit if unit == "B" else f" {unit}",
            unit_scale=unit == "B",
            leave=False,
            disable=not self._is_shown,
            file=sys.stderr if is_interactive else _LineWriter(),
            delay=_BAR_DELAY_SECONDS if is_interactive else _LINE_INTERVAL_SECONDS,
            mininterval=_BAR_INTERVAL_SECONDS if is_interactive else _LINE_INTERVAL_SECONDS,
            miniters=1,
            ncols=None if is_interactive else 0,
        ) as bar:
            entry = bar, is_interactive
            if self._is_shown:
                _open_bars.append(entry)
            try:
                yield bar.update
            finally:
                _open_bars[:] = [other for other in _open_bars if other is not entry]
        _logger.info("%s: finished in %.2f s", name, time.perf_counter() - start_time)


class _LineWriter:
    """Writes each redraw of a bar as a separate line."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)

    def flush(self) -> None:
        """Do nothing: `write` flushes each line."""
