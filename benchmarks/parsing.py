"""Compare the readers' throughput with that of another version of treeembed.

    python -m benchmarks.parsing OTHER_SOURCE_DIRECTORY INPUT_DIRECTORY...

Two processes decode, split and parse the same random files from memory, alternately. A file's time
is the minimum CPU time of its repetitions.
"""

import argparse
import gc
import importlib
import io
import random
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

SUFFIXES = "py java c h cpp cc go rs js ts tsx cs php rb conllu"
Reader = Callable[[bytes, str], object]


@cache
def load_reader(source_directory: Path) -> Reader:
    """Import the treeembed in `source_directory`. A process can import only one version."""
    sys.path.insert(0, str(source_directory))
    formats = importlib.import_module("treeembed.readers.formats")
    if not Path(formats.__file__ or "").is_relative_to(source_directory):
        raise SystemExit(f"{source_directory} contains no treeembed package")
    if hasattr(formats, "cut"):  # The names of version 0.1.0.
        split, parse = formats.cut, formats.parse
    else:
        split, parse = formats.split_into_chunks, formats.parse_chunk
    options = formats.ReadOptions()

    def read_file(content: bytes, name: str) -> object:
        chunks = split(io.BytesIO(content), name, options, True)
        return [parse(chunk, name, options) for chunk in chunks]

    gc.freeze()
    return read_file


def time_file(source_directory: Path, path: Path, repetition_count: int) -> float:
    read_file = load_reader(source_directory)
    content = path.read_bytes()
    durations = []
    for _ in range(repetition_count):
        start = time.process_time()
        read_file(content, path.name)
        durations.append(time.process_time() - start)
    return min(durations)


def measure_seconds(
    workers: list[tuple[Executor, Path]],
    paths: Iterable[Path],
    min_bytes: float,
    repetition_count: int,
) -> tuple[int, list[float]]:
    """Read `paths` until `min_bytes`. Return the byte count and each worker's CPU seconds."""
    byte_count = 0
    total_seconds = [0.0] * len(workers)
    for path in paths:
        for index, (executor, source_directory) in enumerate(workers):
            future = executor.submit(time_file, source_directory, path, repetition_count)
            total_seconds[index] += future.result()
        byte_count += path.stat().st_size
        if byte_count >= min_bytes:
            break
    return byte_count, total_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other_source_directory", type=Path)
    parser.add_argument("input_directories", type=Path, nargs="+")
    parser.add_argument("--suffixes", default=SUFFIXES, help="space-separated extensions")
    parser.add_argument("--megabytes", type=float, default=2, help="sample size per extension")
    parser.add_argument("--repetitions", type=int, default=3, help="at least 2")
    arguments = parser.parse_args()
    source_directories = [arguments.other_source_directory, Path(__file__).parents[1]]
    workers: list[tuple[Executor, Path]] = [
        (ProcessPoolExecutor(1, get_context("spawn")), directory.resolve())
        for directory in source_directories
    ]
    paths_by_suffix = defaultdict(list)
    for directory in arguments.input_directories:
        for path in directory.rglob("*.*"):
            paths_by_suffix[path.suffix[1:]].append(path)
    print("| extension | MB | other, MB/s | this, MB/s | ratio |\n|---|---|---|---|---|")
    for suffix in arguments.suffixes.split():
        paths = sorted(paths_by_suffix[suffix])
        random.Random(0).shuffle(paths)
        byte_count, (other_seconds, seconds) = measure_seconds(
            workers, filter(Path.is_file, paths), arguments.megabytes * 1e6, arguments.repetitions
        )
        if megabytes := byte_count / 1e6:
            print(
                f"| {suffix} | {megabytes:.1f} | {megabytes / other_seconds:.2f} "
                f"| {megabytes / seconds:.2f} | {other_seconds / seconds:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
