"""CPU time of reading a treebank release from a directory, a zip and a tgz.

Usage: python -m benchmarks.archives TREEBANKS_DIRECTORY WORK_DIRECTORY [COPY_COUNT]
"""

import gzip
import resource
import shutil
import sys
import time
from pathlib import Path

from treeembed.loading.planning import plan_scan
from treeembed.loading.scanning import ScanSettings, scan_task
from treeembed.loading.stages import parse_batch
from treeembed.readers.chunks import ReadOptions
from treeembed.readers.sources import parse_sources


def build_release(treebanks_directory: Path, release_directory: Path, copy_count: int) -> None:
    """Write `copy_count` uncompressed copies of each treebank, and archive them in both formats."""
    for file in treebanks_directory.glob("*/*.conllu.gz"):
        content = gzip.decompress(file.read_bytes())
        for copy_index in range(copy_count):
            path = release_directory / f"{file.parent.name}{copy_index}" / file.stem
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    for archive_format in ("zip", "gztar"):
        shutil.make_archive(str(release_directory), archive_format, release_directory)


def measure_reading(argument: str) -> str:
    """Return the CPU seconds of listing, splitting and parsing `argument` in one thread."""
    settings = ScanSettings(ReadOptions(), keeps_text=True)
    start_time = time.process_time()
    plan = plan_scan(parse_sources([argument]), settings)
    listing_seconds = time.process_time() - start_time
    tree_count = sum(
        entry.trees
        for task in plan.tasks
        for batch in scan_task(task, settings)
        for entry in parse_batch(batch, settings).report.entries
    )
    total_seconds = time.process_time() - start_time
    peak_mebibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return (
        f"{tree_count:,} trees in {total_seconds:.1f} s, of which listing {listing_seconds:.1f} s; "
        f"peak memory so far {peak_mebibytes} MiB"
    )


def main(treebanks_directory: str, work_directory: str, copy_count: str = "15") -> None:
    release_directory = Path(work_directory, "release")
    if not release_directory.exists():
        build_release(Path(treebanks_directory), release_directory, int(copy_count))
    # Load the compiled parser before anything is timed.
    measure_reading(str(next(release_directory.iterdir())))
    for suffix in ("", ".zip", ".tar.gz"):
        print(f"release{suffix}: {measure_reading(f'{release_directory}{suffix}')}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
