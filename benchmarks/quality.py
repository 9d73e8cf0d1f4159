"""Search recall and model quality on held-out queries."""

import gzip
import json
import time
import tomllib
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import numpy as np

import treeembed
from benchmarks.timing import STANDARD_LIBRARY
from tests.samples import convert_to_lists, format_jsonl, parse_content
from treeembed import Forest
from treeembed.loading.inline_inputs import read_item
from treeembed.reports.output import print_evaluations

HELD_OUT = tomllib.loads((Path(__file__).parent.parent / "training/held-out.toml").read_text())
QUERY_COUNT = 500
STORED_TREE_COUNT = 50_000


def _read_sentences(treebanks_directory):
    """Return the CoNLL-U text of each valid sentence, and a mask of the held-out ones."""
    texts = []
    is_held_out = []
    for file in sorted(treebanks_directory.glob("*/*.conllu.gz")):
        content = gzip.decompress(file.read_bytes()).decode()
        lines = content.split("\n")
        sentences = parse_content(content, "a.conllu").tree_metadata
        texts += [
            "\n".join(lines[sentence.start_line - 1 : sentence.end_line]) + "\n\n"
            for sentence in sentences
        ]
        is_held_out_file = any(fnmatch(file.name, pattern) for pattern in HELD_OUT["files"])
        is_held_out_treebank = file.parent.name in HELD_OUT["treebanks"]
        is_held_out += [is_held_out_file or is_held_out_treebank] * len(sentences)
    return np.array(texts, object), np.array(is_held_out)


def _list_held_out_repositories(repositories_directory):
    rows = HELD_OUT["repositories"].items()
    return [repositories_directory / name for name, row in rows if "commit" in row]


def _read_functions(locations):
    """Return the functions under `locations`, and the language of each."""
    inputs = [read_item(location, None, None) for location in locations]
    languages = np.array([tree.language for trees in inputs for tree in trees.trees])
    return Forest.concat([trees.forest for trees in inputs]), languages


def measure_recall(arguments, scratch_directory):
    rng = np.random.default_rng(0)
    texts, is_held_out = _read_sentences(arguments.treebanks)
    query_indices = rng.choice(np.flatnonzero(is_held_out), QUERY_COUNT, replace=False)
    remaining_indices = np.setdiff1d(np.arange(len(texts)), query_indices)
    stored_indices = rng.choice(remaining_indices, STORED_TREE_COUNT, replace=False)
    file = scratch_directory / "sentences.conllu"
    file.write_text("".join(texts[stored_indices]))
    _print_recall(
        "sentences", file, parse_content("".join(texts[query_indices]), "a.conllu").forest
    )

    datasets = {"Python functions": [STANDARD_LIBRARY]}
    if arguments.repositories:
        repositories = _list_held_out_repositories(arguments.repositories)
        datasets["functions in eleven languages"] = [*repositories, STANDARD_LIBRARY]
    for index, (name, locations) in enumerate(datasets.items()):
        forest, languages = _read_functions(locations)
        # The sample has all functions in other languages, and Python functions for the remainder.
        order = rng.permutation(len(forest))
        order = order[np.argsort(languages[order] == "python", kind="stable")]
        order = rng.permutation(order[: QUERY_COUNT + STORED_TREE_COUNT])
        trees = convert_to_lists(forest.take(order[QUERY_COUNT:]))
        file = scratch_directory / f"functions{index}.jsonl"
        file.write_text(
            format_jsonl(*({"parents": parents, "labels": labels} for parents, labels in trees))
        )
        _print_recall(name, file, forest.take(order[:QUERY_COUNT]))


def _time_search(store, queries, exact):
    """Return the edit distances of each query's 10 hits, and the milliseconds per query."""
    start_time = time.perf_counter()
    hits = store.search(queries, exact=exact, progress=False)
    edits = np.reshape([hit.edits for hit in hits], (-1, 10))
    return edits, (time.perf_counter() - start_time) / len(queries) * 1000


def _print_recall(name, file, queries):
    store = treeembed.index(file, file.with_suffix(".store"), progress=False)
    store.search(queries.take([0, 1]), progress=False)
    approximate_edits, approximate_milliseconds = _time_search(store, queries, exact=False)
    exact_edits, exact_milliseconds = _time_search(store, queries, exact=True)
    # A hit that ties with the exact tenth neighbour counts as correct.
    recalls = (approximate_edits <= exact_edits[:, -1:]).mean(axis=1)
    print(
        f"{name}: recall@10 {recalls.mean():.3f} +- {recalls.std() / len(recalls) ** 0.5:.3f} "
        f"among {len(store):,} trees; "
        f"{approximate_milliseconds:.1f} ms per query, {exact_milliseconds:.1f} ms with --exact",
        flush=True,
    )


def _print_evaluation(title, *inputs, **options):
    print(f"-- {title}", flush=True)
    print_evaluations(treeembed.evaluate(list(inputs), progress=False, **options), False)


def evaluate_models(arguments, scratch_directory):
    """Run every evaluation of the model card."""
    texts, is_held_out = _read_sentences(arguments.treebanks)
    sentences_path = scratch_directory / "unseen.conllu"
    sentences_path.write_text("".join(texts[is_held_out]))
    print_evaluation = partial(_print_evaluation, models=arguments.models or ["search", "paper"])
    stdlib_options = {"exclude": ["site-packages"], "per": "all"}
    print_evaluation("sentences", sentences_path)
    print_evaluation("Python's standard library", STANDARD_LIBRARY, trees=10_000, **stdlib_options)
    if arguments.repositories:
        repositories = _list_held_out_repositories(arguments.repositories)
        print_evaluation("each language", *repositories, trees=1000, shortlist=20)
        # A shortlist that covers all trees is not measured, which avoids its exact search.
        counts = {"trees": 77_000, "shortlist": 77_000, "queries": 1000}
        print_evaluation("all code", STANDARD_LIBRARY, *repositories, **counts, **stdlib_options)
    if arguments.bigclonebench:
        with gzip.open(arguments.bigclonebench / "methods.jsonl.gz", "rt") as lines:
            selected_lines = [line for line in lines if json.loads(line)["group"] in range(5)]
        methods_path = scratch_directory / "methods.jsonl"
        methods_path.write_text("".join(selected_lines))
        print_evaluation("BigCloneBench", methods_path, language="java", classes="group")
    if arguments.poj:
        programs_path = arguments.poj / "programs.jsonl.gz"
        print_evaluation("POJ-104", programs_path, language="cpp", classes="group")
