"""Adapters that run treeembed and jscpd on a directory, and return pairs of `Location`."""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import treeembed
from benchmarks.timing import JSCPD, time_command

JSCPD_DEFAULT_THRESHOLD = 0.8
JSCPD_BEST_THRESHOLD = 0.55


class Location(NamedTuple):
    path: str
    start_line: int
    end_line: int


def get_location(tree):
    return Location(tree.path, tree.start_line, tree.end_line)


def find_treeembed_pairs(directory, **options):
    pairs = treeembed.clones(directory, pairs=True, progress=False, **options)
    return [(get_location(pair.a), get_location(pair.b)) for pair in pairs if pair.verified]


def find_jscpd_pairs(directory, threshold):
    """Return (first, second, similarity) tuples.

    The similarity is None for an identical token sequence, which jscpd reports at any `threshold`.
    """
    with tempfile.TemporaryDirectory() as output_directory:
        report_flags = "--reporters", "json", "--output", output_directory, "--absolute"
        time_command(
            JSCPD, f"--similarity={threshold}", "--max-size", "100mb", *report_flags, directory
        )
        report = json.loads(Path(output_directory, "jscpd-report.json").read_bytes())

    def parse_location(fragment):
        path = fragment["name"].removeprefix(f"{Path(directory).resolve()}/")
        return Location(path, fragment["start"], fragment["end"])

    return [
        (
            parse_location(pair["firstFile"]),
            parse_location(pair["secondFile"]),
            pair.get("similarity"),
        )
        for pair in report["duplicates"]
    ]
