"""Wall time and peak memory of commands."""

import contextlib
import shutil
import statistics
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
import psutil

from treeembed.common.threads import get_core_count
from treeembed.readers.code import get_language_for_path
from treeembed.readers.syntax import Parser

STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
TREEEMBED = Path(sys.executable).with_name("treeembed")
JSCPD = Path(sys.executable).with_name("jscpd")


def time_command(*command):
    """Return the wall time of `command` in seconds. Exit if it fails."""
    start_time = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stderr[-3000:]}")
    return time.perf_counter() - start_time


def time_command_median(*command, output_directory=None, run_count=3):
    """Return the median wall time in seconds. `output_directory` is deleted before each run."""
    durations = []
    for _ in range(run_count):
        if output_directory:
            shutil.rmtree(output_directory, ignore_errors=True)
        durations.append(time_command(*command))
    return statistics.median(durations)


def time_tree_sitter(files):
    """Return the seconds that tree-sitter needs to parse `files`, divided by the core count."""
    sources = [(file.read_bytes(), get_language_for_path(file.name)) for file in files]
    start_time = time.perf_counter()
    for source, language in sources:
        Parser(source, language).parse()
    return (time.perf_counter() - start_time) / get_core_count()


def profile_command(*command):
    """Return the wall time of `command` in seconds, and a description of its peak memory."""
    start_time = time.perf_counter()
    peak_megabytes = np.zeros(3)
    with psutil.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, OSError):
                sizes = np.array(list(map(_read_pss_megabytes, [process, *process.children(True)])))
                peak_megabytes = np.maximum(peak_megabytes, [*sizes.sum(axis=0), sizes[0, 0]])
            with contextlib.suppress(psutil.TimeoutExpired):
                # Sampling takes CPU time from the command, so the interval grows with its duration.
                process.wait(min(0.1 + (time.perf_counter() - start_time) / 20, 2))
    assert process.returncode == 0
    template = "all processes {:,.0f} MB ({:,.0f} without mapped files), the driver {:,.0f} MB"
    return time.perf_counter() - start_time, template.format(*peak_megabytes)


def _read_pss_megabytes(process):
    """Return the proportional set size of `process`, with and without mapped files."""
    lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()[1:]
    sizes = {name: int(size) * 1024 / 1e6 for name, size, _ in map(str.split, lines)}
    return sizes.get("Pss:", 0), sizes.get("Pss:", 0) - sizes.get("Pss_File:", 0)
