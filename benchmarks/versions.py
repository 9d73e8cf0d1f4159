"""python -m benchmarks.versions OTHER_SOURCE COMMAND ARGUMENT...

Time one command with this version and with the one in the directory OTHER_SOURCE, in alternation.
`{out}` in an argument is a directory that is deleted before each run. The first run of each version
warms its JIT cache and is not counted, unless RUN_COUNT is 1.
"""

import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUN_COUNT = int(os.environ.get("RUN_COUNT", "4"))


def time_version(source_directory, arguments, scratch_directory):
    """Return the wall and CPU seconds of one run, and its last line of output."""
    output_directory = scratch_directory / "out"
    shutil.rmtree(output_directory, ignore_errors=True)
    arguments = [argument.replace("{out}", str(output_directory)) for argument in arguments]
    environment = os.environ | {"PYTHONPATH": str(source_directory)}
    usage_before = resource.getrusage(resource.RUSAGE_CHILDREN)
    start_time = time.perf_counter()
    command = [sys.executable, "-P", "-m", "treeembed", *arguments]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    wall_seconds = time.perf_counter() - start_time
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(usage_before[:2])
    return wall_seconds, cpu_seconds, result.stdout.strip().rpartition("\n")[2]


def main():
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sources = {"other": Path(sys.argv[1]).resolve(), "this": Path(__file__).parents[1]}
    runs = {name: [] for name in sources}
    with tempfile.TemporaryDirectory() as directory:
        for _ in range(RUN_COUNT):
            for name, source in sources.items():
                runs[name].append(time_version(source, sys.argv[2:], Path(directory)))
    medians = {}
    for name, results in runs.items():
        wall_times, cpu_times, lines = zip(*(results[1:] or results), strict=True)
        medians[name] = statistics.median(wall_times)
        print(
            f"{name}: {medians[name]:.2f} s, {statistics.median(cpu_times):.1f} s of CPU; "
            f"{lines[-1][:120]}"
        )
    print(f"speedup: {medians['other'] / medians['this']:.2f}x")


if __name__ == "__main__":
    main()
