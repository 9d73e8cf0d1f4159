"""Wall time of `clones`, with jscpd as the baseline."""

import random
import shutil
import subprocess

from benchmarks.clone_tools import JSCPD_BEST_THRESHOLD
from benchmarks.timing import JSCPD, TREEEMBED, time_command, time_command_median, time_tree_sitter
from tests.samples import commit_all
from treeembed.readers.chunks import ReadOptions, get_suffix
from treeembed.readers.languages import LANGUAGES_BY_SUFFIX
from treeembed.readers.listing import list_source
from treeembed.readers.sources import parse_source


def _copy_code_files(source_directory, target_directory, fraction=1.0):
    """Copy the files that treeembed reads, as input for both tools. Return their line count."""
    with list_source(parse_source(str(source_directory)), ReadOptions()) as listing:
        files = [file for file in listing.files if get_suffix(file.path) in LANGUAGES_BY_SUFFIX]
    line_count = 0
    for file in random.Random(0).sample(files, round(fraction * len(files))):
        target_path = target_directory / file.path
        target_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file.address, target_path)
        line_count += target_path.read_bytes().count(b"\n")
    return line_count


def _time_jscpd(directory, run_count=3):
    """Return jscpd's wall time in seconds, by its similarity flag."""
    return {
        flag: time_command_median(
            JSCPD, flag, "--reporters", "silent", directory, run_count=run_count
        )
        for flag in ("--similarity", f"--similarity={JSCPD_BEST_THRESHOLD}")
    }


def _print_duration(name, duration, jscpd_durations):
    ratios = (
        f"{duration / baseline:.2f}x jscpd {flag} ({baseline:.1f} s)"
        for flag, baseline in jscpd_durations.items()
    )
    print(f"{name}: {duration:.1f} s;", "; ".join(ratios), flush=True)


def measure_cold_and_incremental_runs(arguments, scratch_directory):
    code_directory = scratch_directory / "code"
    store = scratch_directory / "store"
    print(f"{_copy_code_files(arguments.repositories, code_directory):,} lines")
    files = [file for file in code_directory.rglob("*") if file.is_file()]
    print(f"tree-sitter alone: {time_tree_sitter(files):.1f} s")
    base_commit = commit_all(code_directory)
    time_command(TREEEMBED, "index", code_directory, "--out", store)
    command = TREEEMBED, "clones"
    time_command(*command, store)  # Warm up the JIT cache.
    baselines = _time_jscpd(code_directory)
    _print_duration("without a store", time_command_median(*command, code_directory), baselines)
    _print_duration("on a store", time_command_median(*command, store), baselines)
    ray_duration = time_command(*command, store, "--engine", "ray")
    _print_duration("on a store, on Ray", ray_duration, baselines)

    rng = random.Random(0)
    python_files = sorted(code_directory.rglob("*.py"))
    for file in rng.sample(python_files, 5):
        definitions = rng.choice(python_files).read_bytes().split(b"\n\n\n")
        file.write_bytes(b"\n\n\n".join([file.read_bytes(), *definitions[-2:]]))
    commit_all(code_directory)
    check_command = *command, code_directory, "--changed-since", base_commit, "--against", store
    print(subprocess.run(check_command, capture_output=True, text=True).stderr.strip())
    _print_duration("after a commit to five files", time_command_median(*check_command), baselines)


def measure_tenfold_scaling(arguments, scratch_directory):
    """Time `clones` on a random tenth of the files of a large directory, and on all of them."""
    for name, fraction, run_count in (("tenth", 0.1, 3), ("all", 1.0, 1)):
        directory = scratch_directory / name
        line_count = _copy_code_files(arguments.code, directory, fraction)
        duration = time_command_median(TREEEMBED, "clones", directory, run_count=run_count)
        _print_duration(f"{line_count:,} lines", duration, _time_jscpd(directory, run_count=1))
