"""The saved results: one JSON file per unit and trial, from which an interrupted run resumes."""

import dataclasses
import json
import re
import time

from treeembed.storage.atomic import open_atomically

_MAX_TRIALS = 1000


def initialize_output_directory(settings):
    """Create the output directory, or exit if it contains results of a different size."""
    (settings.output_directory / "results").mkdir(parents=True, exist_ok=True)
    size_path = settings.output_directory / "size.json"
    size_fields = dataclasses.asdict(settings.size) | {"trials": None}
    if size_path.exists() and json.loads(size_path.read_bytes()) != size_fields:
        raise SystemExit(
            f"{settings.output_directory} contains results of a different --size; "
            "use a different --out"
        )
    _write_json(size_path, size_fields)


def run_job(settings, job):
    """Run `job`, a (unit, trial) pair, and save its result, unless the result already exists."""
    unit, trial = job
    path = _get_result_path(settings, unit, trial)
    if not path.exists():
        start_time = time.perf_counter()
        _write_json(path, unit.function(settings, trial, *unit.arguments))
        print(f"{path.stem}: {time.perf_counter() - start_time:.0f} s", flush=True)


def load_results(settings, unit):
    """Return the saved result of each completed trial of `unit`."""
    paths = (_get_result_path(settings, unit, trial) for trial in range(_MAX_TRIALS))
    return [json.loads(path.read_bytes()) for path in paths if path.exists()]


def _get_result_path(settings, unit, trial):
    stem = re.sub(r"\W+", "-", " ".join([unit.file_prefix, *unit.arguments, str(trial)]))
    return settings.output_directory / "results" / f"{stem}.json"


def _write_json(path, value):
    with open_atomically(path) as file:
        file.write(json.dumps(value).encode())
