"""Precision and recall of `clones --dedup`, and recall of leakage checks, with default options."""

import gzip
import json
import random
import re
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import pyarrow.parquet as pq

import treeembed
from benchmarks import planting
from benchmarks.labels import read_labels, report_unlabelled_pairs, sort_by_hash
from treeembed.readers.languages import LANGUAGES_BY_SUFFIX

LABELS_PATH = Path(__file__).with_name("deduplication_labels.tsv")
# At the commits of training/held-out.toml. No threshold was tuned on these.
PRECISION_REPOSITORIES = [
    "Textualize/rich",
    "brettwooldridge/HikariCP",
    "caddyserver/caddy",
    "rayon-rs/rayon",
    "fastify/fastify",
    "Seldaek/monolog",
    "libevent/libevent",
    "serilog/serilog",
    "puma/puma",
]
RECALL_REPOSITORIES = [
    "encode/httpx",
    "hyperium/hyper",
    "lua/lua",
    "Leaflet/Leaflet",
    "FluentValidation/FluentValidation",
    "twigphp/Twig",
]
SAMPLE_SIZE = 200
# Its test callbacks are three quarters of all drops, so the others get a separate sample.
DOMINANT_REPOSITORY = "fastify/fastify"
SECOND_SAMPLE_SIZE = 120
COPIES_PER_SIZE_CLASS = 50
MIN_LARGE_NODE_COUNT = 40
LEAKED_PER_SIZE_CLASS = 40


def run_deduplication(inputs, output_directory):
    """Return the decision rows by id."""
    treeembed.clones(inputs, dedup=True, out=output_directory, progress=False)
    return {row["id"]: row for row in pq.read_table(output_directory).to_pylist()}


def format_location(row):
    return f"{row['source']}/{row['path']}:{row['start_line']}-{row['end_line']}"


def sample_drops(repositories_directory, names, scratch_directory):
    """Return the tree count and all (dropped, kept) locations, in an order fixed by their hash."""
    inputs = [f"{name}={repositories_directory / name}" for name in names]
    rows = run_deduplication(inputs, scratch_directory / "decisions")
    drops = [
        (format_location(row), format_location(rows[row["representative"]]))
        for row in rows.values()
        if not row["keep"]
    ]
    tree_count = sum(row["size"] is not None for row in rows.values())
    return tree_count, sort_by_hash(drops)


def measure_precision(arguments, scratch_directory):
    tree_count, drops = sample_drops(
        arguments.repositories, PRECISION_REPOSITORIES, scratch_directory
    )
    labels = read_labels(LABELS_PATH, positive_label="copy")
    print(f"{len(drops):,} of {tree_count:,} functions dropped")
    other_drops = [pair for pair in drops if not pair[0].startswith(DOMINANT_REPOSITORY)]
    samples = {
        "all repositories": drops[:SAMPLE_SIZE],
        f"without {DOMINANT_REPOSITORY}": other_drops[:SECOND_SAMPLE_SIZE],
    }
    for description, sample in samples.items():
        verdicts = [labels[pair] for pair in sample if pair in labels]
        print(f"{description}: {sum(verdicts)} of {len(verdicts)} labelled drops are near-copies")
    report_unlabelled_pairs(samples.values(), labels, LABELS_PATH)


def list_originals(repository):
    """Return the outermost functions, of any size, in the repository's main language."""
    paths = sorted({tree.path for tree in treeembed.read(repository).trees})
    suffix = Counter(Path(path).suffix for path in paths).most_common(1)[0][0]
    return [
        original
        for path in paths
        if path.endswith(suffix)
        for original in planting.iter_originals(repository / path, min_nodes=1, min_statements=0)
    ]


def sample_by_size(originals, count, rng):
    """Sample up to `count` functions from each size class, small and large."""
    small = [original for original in originals if original.node_count < MIN_LARGE_NODE_COUNT]
    large = [original for original in originals if original.node_count >= MIN_LARGE_NODE_COUNT]
    return [item for group in (small, large) for item in rng.sample(group, min(count, len(group)))]


def count_dropped_copies(root, originals, renames_function, scratch_directory):
    """Plant a renamed copy of each of `originals` under `root`, and count the drops by size."""
    paths = [
        item.path.parent / f"copy{index}" / item.path.name for index, item in enumerate(originals)
    ]
    for original, path in zip(originals, paths, strict=True):
        code = b"\n".join(original.renamed_lines)
        if renames_function:
            name_pattern = rb"(?<![\w.$@])%s(?=\s*[(<\n])" % re.escape(original.name.encode())
            code = re.sub(name_pattern, b"renamed_copy", code, count=1)
        path.parent.mkdir(exist_ok=True)
        is_php_function = path.suffix == ".php" and code.startswith(b"function")
        path.write_bytes(
            b"<?php\n%s\n" % code if is_php_function else planting.wrap_function(code, path.suffix)
        )
    rows_by_path = defaultdict(list)
    rows = run_deduplication(root, scratch_directory / "decisions").values()
    for row in sorted(rows, key=lambda row: -(row["size"] or 0)):
        rows_by_path[root / row["path"]].append(row)
    counts = Counter()
    for original, path in zip(originals, paths, strict=True):
        copy_row = rows_by_path[path][0]
        original_groups = {
            row["group"]
            for row in rows_by_path[original.path]
            if row["start_line"] == original.start_line
        }
        # Either of the two may be the one that is kept.
        is_dropped = not copy_row["keep"] or copy_row["group"] in original_groups
        counts["small" if original.node_count < MIN_LARGE_NODE_COUNT else "large", is_dropped] += 1
    return counts


def measure_renamed_recall(arguments, scratch_directory):
    """Plant copies with all variables renamed, and again with the function's name changed too."""
    rng = random.Random(0)
    counts = {False: Counter(), True: Counter()}
    for name in RECALL_REPOSITORIES:
        root = shutil.copytree(
            arguments.repositories / name, scratch_directory / name, symlinks=True
        )
        # A function with no variable has nothing to rename.
        originals = [item for item in list_originals(root) if item.renamed_lines != item.lines]
        sample = sample_by_size(originals, COPIES_PER_SIZE_CLASS, rng)
        for renames_function, total in counts.items():
            total.update(count_dropped_copies(root, sample, renames_function, scratch_directory))
    for renames_function, total in counts.items():
        print("variables and function renamed" if renames_function else "variables renamed")
        for size_class in ("small", "large"):
            dropped_count = total[size_class, True]
            planted_count = dropped_count + total[size_class, False]
            print(f"  {size_class}: {dropped_count} of {planted_count} dropped")


def measure_function_leakage(arguments, scratch_directory):
    """Check functions of a corpus, as separate records, against each kind of store."""
    rng = random.Random(0)
    corpus = []
    originals = []
    for name in ("Textualize/rich", "brettwooldridge/HikariCP", "puma/puma"):
        repository_originals = list_originals(arguments.repositories / name)
        originals += repository_originals
        corpus += sorted({original.path for original in repository_originals})
    leaked = sample_by_size(originals, LEAKED_PER_SIZE_CLASS, rng)
    inputs = {
        "corpus.jsonl": [(path, path.read_bytes()) for path in corpus],
        "benchmark.jsonl": [(item.path, b"\n".join(item.lines)) for item in leaked],
    }
    for file_name, items in inputs.items():
        records = (
            {"language": LANGUAGES_BY_SUFFIX[path.suffix].name, "code": code.decode()}
            for path, code in items
        )
        (scratch_directory / file_name).write_text(
            "".join(f"{json.dumps(record)}\n" for record in records)
        )
    references = {"plain input": scratch_directory / "corpus.jsonl"}
    for unit in ("file", "function"):
        for text in (True, False):
            references[f"{unit}-level store, text={text}"] = treeembed.embed(
                scratch_directory / "corpus.jsonl",
                scratch_directory / f"{unit}-{text}",
                unit=unit,
                text=text,
                progress=False,
            )
    for description, reference in references.items():
        pairs = treeembed.clones(
            scratch_directory / "benchmark.jsonl", against=reference, pairs=True, progress=False
        )
        matched_lines = {
            pair.a.start_line
            for pair in pairs
            if pair.edits == 0
            and corpus[pair.b.start_line - 1] == leaked[pair.a.start_line - 1].path
        }
        print(f"{description}: {len(matched_lines)} of {len(leaked)} matched to their source file")


def read_sentence_texts(path):
    """Map each `sent_id` to its word forms, joined by spaces."""
    with gzip.open(path, "rt") as file:
        blocks = file.read().strip().split("\n\n")
    return {
        re.search("# sent_id = (.*)", block)[1]: " ".join(re.findall(r"(?m)^\d+\t([^\t]*)", block))
        for block in blocks
    }


def measure_sentence_leakage(arguments, scratch_directory):
    """Check English-EWT's test part against its training part, with exact text as baseline."""
    test, train = (
        arguments.treebanks / f"UD_English-EWT/en_ewt-ud-{part}.conllu.gz"
        for part in ("test", "train")
    )
    train_texts = set(read_sentence_texts(train).values())
    expected = {name for name, text in read_sentence_texts(test).items() if text in train_texts}
    groups = treeembed.clones(test, against=train, progress=False)
    reported = {
        tree.name: tree for group in groups for tree in group.members if tree.path == test.name
    }
    short_count = sum(reported[name].size < 8 for name in expected & reported.keys())
    print(f"{len(expected & reported.keys())} of {len(expected)} verbatim sentences reported")
    extra_count = len(reported.keys() - expected)
    print(f"{short_count} of them have under 8 words; {extra_count} others reported")
