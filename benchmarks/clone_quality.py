"""Recall and precision of clone detection, with jscpd as the baseline."""

import csv
import gzip
import json
import random
import shutil
import time
from collections import Counter, defaultdict
from pathlib import Path

import pyarrow.dataset

import treeembed
from benchmarks import planting
from benchmarks.clone_tools import (
    JSCPD_BEST_THRESHOLD,
    JSCPD_DEFAULT_THRESHOLD,
    find_jscpd_pairs,
    find_treeembed_pairs,
    get_location,
)
from benchmarks.labels import read_labels, report_unlabelled_pairs, sort_by_hash
from benchmarks.timing import STANDARD_LIBRARY

RELAXED_OPTIONS = {"min_similarity": 0.5, "min_overlap": 0.3}
JSCPD_THRESHOLDS = (JSCPD_DEFAULT_THRESHOLD, 0.7, 0.6, 0.55, 0.5, 0.4)
LABELS_PATH = Path(__file__).with_name("clone_labels.tsv")
# One per language, at the commits of training/corpus.toml. No default was tuned on these.
PRECISION_REPOSITORIES = [
    "sqlalchemy/sqlalchemy",
    "apache/commons-lang",
    "curl/curl",
    "abseil/abseil-cpp",
    "prometheus/prometheus",
    "tokio-rs/tokio",
    "eslint/eslint",
    "ReactiveX/rxjs",
    "App-vNext/Polly",
    "rubocop/rubocop",
    "composer/composer",
]
_STRICT_SUBSET_NAME = "treeembed, similarity of at least 0.8"
_CLONE_TYPES = ("T1", "T2", "ST3", "MT3", "NONE")
_COPIES_PER_REPOSITORY = 50


def measure_bigclonebench_recall(arguments, scratch_directory):
    with gzip.open(arguments.bigclonebench / "methods.jsonl.gz", "rt") as lines:
        for method in map(json.loads, lines):
            code = planting.wrap_function(method["code"].encode(), ".java")
            (scratch_directory / f"{method['id']}.java").write_bytes(code)
    line_counts = {
        file.name: file.read_bytes().count(b"\n") for file in scratch_directory.iterdir()
    }
    with gzip.open(arguments.bigclonebench / "pairs.tsv.gz", "rt") as lines:
        labelled_pairs = [
            (f"{first_id}.java", f"{second_id}.java", clone_type)
            for first_id, second_id, clone_type in csv.reader(lines, delimiter="\t")
        ]
    total_counts = Counter(clone_type for _, _, clone_type in labelled_pairs)

    def print_recall(name, pairs, representatives):
        """`representatives` maps a file to the file that represents its clone group."""
        reported_pairs = {frozenset((first.path, second.path)) for first, second, *_ in pairs}
        hit_counts = Counter(
            clone_type
            for first, second, clone_type in labelled_pairs
            if {first, second} in reported_pairs
            or representatives.get(first, first) == representatives.get(second, second)
        )
        recalls = (f"{kind} {hit_counts[kind] / total_counts[kind]:.3f}" for kind in _CLONE_TYPES)
        print(f"{name}:", *recalls)

    for options in ({}, RELAXED_OPTIONS):
        # Each method starts on line 2, inside its wrapper class.
        method_pairs = [
            (first, second)
            for first, second in find_treeembed_pairs(scratch_directory, **options)
            if first.start_line == second.start_line == 2
        ]
        print_recall(f"treeembed, {options or 'default'}", method_pairs, {})
    for threshold in JSCPD_THRESHOLDS:
        pairs = find_jscpd_pairs(scratch_directory, threshold)
        print_recall(f"jscpd {threshold}", pairs, _find_group_representatives(pairs, line_counts))


def _find_group_representatives(pairs, line_counts):
    """Map each file to the root of its connected component in `pairs`.

    jscpd reports only a spanning set of each group's pairs, so it is credited with all of them.
    """
    parents = {}

    def find_root(path):
        while path in parents:
            path = parents[path]
        return path

    for first, second, similarity in pairs:
        covers_half = all(
            2 * (end_line - start_line + 1) >= line_counts[path]
            for path, start_line, end_line in (first, second)
        )
        if (similarity or covers_half) and find_root(first.path) != find_root(second.path):
            parents[find_root(first.path)] = find_root(second.path)
    return {path: find_root(path) for path in parents}


def measure_planted_recall(arguments, scratch_directory):
    rng = random.Random(0)
    root = scratch_directory / "code"
    shutil.copytree(
        arguments.repositories, root, symlinks=True, ignore=shutil.ignore_patterns(".git")
    )
    sampled_originals = []
    for repository in sorted(root.glob("*/*")):
        store = treeembed.embed(repository, scratch_directory / repository.name, progress=False)
        paths = _list_stored_paths(store)
        suffix = Counter(Path(path).suffix for path in paths).most_common(1)[0][0]
        files = [repository / path for path in paths if path.endswith(suffix)]
        originals = [original for file in files for original in planting.iter_originals(file)]
        count = min(_COPIES_PER_REPOSITORY, len(originals))
        sampled_originals += [(original, originals) for original in rng.sample(originals, count)]
    for edit_fraction in (0, 0.1, 1 / 3):
        expected_locations = {}
        for index, (original, donors) in enumerate(sampled_originals):
            copy_path = original.path.parent / f"copy{index}" / original.path.name
            copy_path.parent.mkdir(exist_ok=True)
            code = planting.mutate_function(original, edit_fraction, donors, rng)
            copy_path.write_bytes(planting.wrap_function(code, copy_path.suffix))
            expected_locations[str(copy_path.relative_to(root))] = (
                str(original.path.relative_to(root)),
                original.start_line,
                original.start_line + len(original.lines) - 1,
            )
        print(f"{edit_fraction:.2f} of the statements edited, {len(expected_locations)} copies")
        _print_planted_recall("treeembed", find_treeembed_pairs(root), expected_locations)
        for threshold in (JSCPD_DEFAULT_THRESHOLD, JSCPD_BEST_THRESHOLD):
            pairs = find_jscpd_pairs(root, threshold)
            _print_planted_recall(f"jscpd {threshold}", pairs, expected_locations)


def _list_stored_paths(store):
    table = pyarrow.dataset.dataset(Path(store, "trees")).to_table(["path"])
    return sorted(set(table["path"].to_pylist()))


def _print_planted_recall(name, pairs, expected_locations):
    """Count a copy as detected if it is paired with at least half of its original's lines."""
    detected_paths = set()
    for first, second, *_ in pairs:
        for copy, partner in ((first, second), (second, first)):
            path, start_line, end_line = expected_locations.get(copy.path, ("", 0, 0))
            overlap = min(end_line, partner.end_line) - max(start_line, partner.start_line) + 1
            if partner.path == path and 2 * overlap > end_line - start_line:
                detected_paths.add(copy.path)
    non_test_paths = {
        path for path in expected_locations if "test" not in path.lower() and "spec" not in path
    }
    recall = len(detected_paths) / len(expected_locations)
    non_test_recall = len(detected_paths & non_test_paths) / len(non_test_paths)
    print(f"  {name}: {recall:.3f}; {non_test_recall:.3f} of {len(non_test_paths)} outside tests")


def _find_pairs_by_tool(repository):
    clones = treeembed.clones(repository, pairs=True, progress=False)
    pairs_by_tool = {
        tool: [
            (get_location(pair.a), get_location(pair.b))
            for pair in clones
            if pair.verified and pair.similarity >= min_similarity
        ]
        for tool, min_similarity in (("treeembed", 0), (_STRICT_SUBSET_NAME, 0.8))
    }
    for threshold in (JSCPD_DEFAULT_THRESHOLD, JSCPD_BEST_THRESHOLD):
        pairs_by_tool[f"jscpd {threshold}"] = [
            (first, second)
            for first, second, similarity in find_jscpd_pairs(repository, threshold)
            if similarity is not None
        ]
    return pairs_by_tool


def measure_precision(arguments, scratch_directory):
    """Look up the labels of a sample of the reported pairs. Unlabelled pairs go to a file."""
    reported_pairs = defaultdict(list)
    for name in PRECISION_REPOSITORIES:
        for tool, pairs in _find_pairs_by_tool(arguments.code / name).items():
            reported_pairs[tool] += [
                tuple(sorted(f"{name}/{path}:{start}-{end}" for path, start, end in pair))
                for pair in pairs
            ]
    labels = read_labels(LABELS_PATH, positive_label="clone")
    samples = {}
    for tool, pairs in reported_pairs.items():
        if tool == _STRICT_SUBSET_NAME:
            samples[tool] = set(samples["treeembed"]).intersection(pairs)
        else:
            samples[tool] = sort_by_hash(set(pairs))[: 200 if tool == "treeembed" else 100]
        verdicts = [labels[pair] for pair in samples[tool] if pair in labels]
        print(
            f"{tool}: {len(pairs):,} pairs; {sum(verdicts)} of {len(verdicts)} labelled are clones"
        )
    report_unlabelled_pairs(samples.values(), labels, LABELS_PATH)


def measure_recall_against_exact(arguments, scratch_directory):
    shape_only_options = {"min_overlap": 0, "min_similarity": 0.8}
    inputs = {
        "standard library": STANDARD_LIBRARY,
        "eleven languages": arguments.repositories,
        "sentences": arguments.treebanks,
    }
    for index, (name, location) in enumerate(inputs.items()):
        store = scratch_directory / f"{index}.store"
        treeembed.embed(location, store, progress=False)
        for options in ({}, shape_only_options):
            approximate_pairs, approximate_seconds = _time_detection(store, exact=False, **options)
            exact_pairs, exact_seconds = _time_detection(store, exact=True, **options)
            assert approximate_pairs <= exact_pairs
            recall = len(approximate_pairs) / len(exact_pairs)
            print(
                f"{name}, {options or 'default'}: {recall:.4f} of {len(exact_pairs):,} pairs, "
                f"in {approximate_seconds:.1f} s against {exact_seconds:.1f} s"
            )


def _time_detection(store, **options):
    start_time = time.perf_counter()
    pairs = set(find_treeembed_pairs(store, **options))
    return pairs, time.perf_counter() - start_time
