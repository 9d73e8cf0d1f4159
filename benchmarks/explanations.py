"""The calibration of the constructions' tests, of the diversity intervals, and of the overlap."""

import gzip
import re
from collections import Counter

import numpy as np

import treeembed
from treeembed.common.progress import Progress
from treeembed.comparison.construction_counts import count_constructions
from treeembed.comparison.keyness import compute_keyness
from treeembed.comparison.tree_sets import read_sets
from treeembed.config.specs import CompareSpec
from treeembed.execution.provider import ExecutorProvider
from treeembed.results.explanation import SIGNIFICANCE_LEVEL

_SPLIT_COUNT = 200
# Each case has a treebank, and the fractions of its documents in the two sets.
_NULL_CASES = [
    ("UD_English-EWT", 0.5, 0.5),
    ("UD_Catalan-AnCora", 0.5, 0.5),
    ("UD_Latvian-LVTB", 0.5, 0.5),
    ("UD_English-EWT", 0.02, 0.4),
    ("UD_English-EWT", 0.01, 0.01),
    ("UD_Catalan-AnCora", 0.02, 0.02),
]


def read_whole_set(location):
    spec = CompareSpec.validate_options(inputs={"a": location, "b": location}, sample="all")
    with ExecutorProvider(spec) as executors:
        return read_sets(spec, executors, Progress(False))[0].pool


def count_false_alarms(trees, fractions, split_count):
    """Return the number of random splits by document with any significant construction."""
    documents = np.unique(trees.documents)
    ends = np.cumsum(np.multiply(fractions, len(documents))).round().astype(int)
    rng = np.random.default_rng(0)
    alarm_count = 0
    for _ in range(split_count):
        samples = (
            trees.take(np.flatnonzero(np.isin(trees.documents, selected)))
            for selected in np.split(rng.permutation(documents), ends)[:2]
        )
        counts = (count_constructions([sample], np.ones(len(sample))) for sample in samples)
        p_values = compute_keyness(*counts, is_testable=True).table["p_adjusted"].to_numpy()
        alarm_count += p_values.min() <= SIGNIFICANCE_LEVEL
    return alarm_count, np.diff(ends, prepend=0)


def measure_construction_false_alarms(arguments, scratch_directory):
    for name, *fractions in _NULL_CASES:
        trees = read_whole_set(arguments.treebanks / name)
        alarm_count, (count_a, count_b) = count_false_alarms(trees, fractions, _SPLIT_COUNT)
        print(
            f"{name}, {count_a} against {count_b} documents: {alarm_count} of {_SPLIT_COUNT}",
            flush=True,
        )


def read_documents(directory):
    """Return each document of a treebank as a list of CoNLL-U sentences, each with its `newdoc`."""
    paths = sorted(directory.glob("*.conllu.gz"))
    text = "".join(gzip.decompress(path.read_bytes()).decode() for path in paths)
    documents = []
    for sentence in text.strip().split("\n\n"):
        if "# newdoc" in sentence:
            documents.append([])
        documents[-1].append(re.sub(r"# newdoc.*\n", "", sentence) + "\n\n")
    return documents


def write_documents(path, documents, pattern=""):
    """Write the sentences of `documents` that match `pattern`, and return `path`."""
    with path.open("w") as file:
        for index, document in enumerate(documents):
            if sentences := [sentence for sentence in document if re.search(pattern, sentence)]:
                file.write(f"# newdoc id = {path.stem}{index}\n{''.join(sentences)}")
    return path


def _match_relation(relation):
    return rf"\t\d+\t{relation}[\t:]"


def _match_genre(genre):
    return f"sent_id = {genre}"


# Each case has the expected relationship, and a treebank and a sentence pattern for each set.
_OVERLAP_CASES = [
    ("indistinguishable", ("English-EWT", ""), ("English-EWT", "")),
    ("indistinguishable", ("Catalan-AnCora", ""), ("Catalan-AnCora", "")),
    ("narrower", ("English-EWT", ""), ("English-EWT", _match_relation("obj"))),
    ("narrower", ("English-EWT", ""), ("English-EWT", _match_relation("cop"))),
    ("narrower", ("English-EWT", ""), ("English-EWT", r"(?s)\A(?!.*\t\d+\tnsubj[\t:])")),
    ("narrower", ("Catalan-AnCora", ""), ("Catalan-AnCora", _match_relation("ccomp"))),
    ("narrower", ("Spanish-AnCora", ""), ("Spanish-AnCora", _match_relation("advcl"))),
    ("narrower", ("Latvian-LVTB", ""), ("Latvian-LVTB", _match_relation("conj"))),
    ("shifted", ("English-EWT", _match_genre("reviews")), ("English-EWT", _match_genre("news"))),
    ("shifted", ("English-EWT", _match_genre("email")), ("English-EWT", _match_genre("answers"))),
    ("shifted", ("English-EWT", _match_genre("reviews")), ("English-EWT", _match_genre("weblog"))),
    ("shifted", ("Catalan-AnCora", ""), ("Spanish-AnCora", "")),
    ("shifted", ("English-EWT", ""), ("Latvian-LVTB", "")),
]
_OVERLAP_REPEAT_COUNT = 5
_MAX_OVERLAP_DOCUMENTS = 300


def measure_planted_overlap(arguments, scratch_directory):
    rng = np.random.default_rng(0)
    for expected, *definitions in _OVERLAP_CASES:
        corpora = [read_documents(arguments.treebanks / f"UD_{name}") for name, _ in definitions]
        overlaps = []
        for seed in range(_OVERLAP_REPEAT_COUNT):
            is_in_b = rng.random(max(map(len, corpora))) < 0.5
            sets = {}
            for name, documents, (_, pattern) in zip("ab", corpora, definitions, strict=True):
                matching = [
                    document
                    for document, is_second in zip(documents, is_in_b, strict=False)
                    if is_second == (name == "b") and any(re.search(pattern, s) for s in document)
                ]
                selected = rng.permutation(len(matching))[:_MAX_OVERLAP_DOCUMENTS]
                path = scratch_directory / f"{name}.conllu"
                sets[name] = write_documents(path, [matching[i] for i in selected], pattern)
            comparison = treeembed.compare(sets, trials=1, seed=seed, progress=False)
            overlaps.append(comparison.measure_overlap("a", "b"))
        precision, recall = np.mean([(item.precision, item.recall) for item in overlaps], axis=0)
        verdicts = dict(Counter(overlap.relationship for overlap in overlaps))
        print(
            f"{definitions}: expected {expected}, got {verdicts}; "
            f"precision {precision:.2f}, recall {recall:.2f}",
            flush=True,
        )


_COVERAGE_SET_COUNT = 5
_COVERAGE_ROUND_COUNT = 30
_COVERAGE_SAMPLE_TREES = 150


def measure_diversity_coverage(arguments, scratch_directory):
    """Print how often the interval of a corpus of random documents has the mean of all corpora."""
    rng = np.random.default_rng(0)
    for name, document_count in (("UD_English-EWT", 80), ("UD_Catalan-AnCora", 40)):
        documents = read_documents(arguments.treebanks / name)
        estimates = []
        for _ in range(_COVERAGE_ROUND_COUNT):
            selections = rng.permutation(len(documents))[: _COVERAGE_SET_COUNT * document_count]
            paths = [
                write_documents(
                    scratch_directory / f"set{index}-.conllu", [documents[i] for i in selection]
                )
                for index, selection in enumerate(np.split(selections, _COVERAGE_SET_COUNT))
            ]
            comparison = treeembed.compare(
                paths, sample=_COVERAGE_SAMPLE_TREES, trials=1, progress=False
            )
            estimates += [result.get_estimates() for result in comparison.measure_diversity()]
        values, lows, highs = np.array(estimates).transpose(2, 0, 1)
        coverage = ((lows <= values.mean(axis=0)) & (values.mean(axis=0) <= highs)).mean(axis=0)
        print(
            f"{name}, {len(values)} corpora of {document_count} documents: coverage "
            f"{coverage[0]:.3f} for the mean distance, {coverage[1]:.3f} for the nearest neighbor",
            flush=True,
        )
