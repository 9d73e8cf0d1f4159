"""Simulations of the false positive rate, interval coverage and power of `compare`.

Each embeds its treebanks once, and runs the rest of the command on many samples of them.
"""

from dataclasses import replace

import numpy as np

from treeembed.common.arrays import compute_offsets
from treeembed.common.progress import Progress
from treeembed.comparison import constructions, keyness
from treeembed.comparison.checkpoint import ComparisonCheckpoint
from treeembed.comparison.construction_counts import count_constructions
from treeembed.comparison.pairwise import PairwiseEstimator
from treeembed.comparison.representation import Representation
from treeembed.comparison.sampling_design import create_sampling_design
from treeembed.comparison.tree_sample import TreeSample, TreeSet
from treeembed.comparison.tree_sets import read_sets
from treeembed.config.specs import CompareSpec
from treeembed.execution.local_executor import LocalExecutor
from treeembed.execution.provider import ExecutorProvider
from treeembed.trees.annotations import split_label
from treeembed.trees.forest import get_relation
from treeembed.trees.heads import build_forest_from_heads
from treeembed.trees.traversal import compute_projective_positions

_NO_PROGRESS = Progress(False)
_NO_CHECKPOINT = ComparisonCheckpoint(None)
# A treebank, and options of `compute_false_positive_rate`.
_NULL_CASES = (
    ("English-EWT", {}),
    ("Catalan-AnCora", {}),
    ("Latvian-LVTB", {}),
    ("Dutch-LassySmall", {}),
    ("French-GSD", {}),
    ("English-EWT", {"sizes": (10, 10)}),
    ("English-EWT", {"sizes": (20, 400)}),
    ("English-EWT", {"sizes": (60, 60), "is_unmarked": True}),
    ("English-EWT", {"sizes": (60, 60), "match_lengths": True}),
)
# Two treebanks, the document count of each corpus, and whether lengths are matched.
_INTERVAL_CASES = (
    ("English-EWT", "English-EWT", 100, False),
    ("English-EWT", "Latvian-LVTB", 100, False),
    ("English-EWT", "Latvian-LVTB", 100, True),
    ("Catalan-AnCora", "Spanish-AnCora", 60, False),
    ("Catalan-AnCora", "Spanish-AnCora", 20, False),
    ("Korean-Kaist", "Estonian-EDT", 6, False),
    ("French-GSD", "German-GSD", 500, False),
)
_FLIPPED_RELATIONS = ("amod", "det", "case", "nsubj", "obj", "advmod")
_SIGNIFICANCE_LEVEL = 0.05


class Populations:
    """The embedded trees of several samples, indexed consecutively in the order of the samples."""

    def __init__(self, samples, model="features"):
        self._trees = TreeSample.concat(samples)
        self._model = model
        representation = Representation.from_spec(CompareSpec(inputs="a", model=model))
        self._ground_metric, (self._points,) = representation.build_metric(
            [TreeSet("", self._trees, 0, "")], LocalExecutor(), _NO_CHECKPOINT, _NO_PROGRESS
        )

    def group_by_document(self, tree_indices):
        """Return the indices of each document's trees."""
        order = tree_indices[np.argsort(self._trees.documents[tree_indices], kind="stable")]
        return np.split(order, np.flatnonzero(np.diff(self._trees.documents[order])) + 1)

    def compare_documents(self, first_documents, second_documents, rng, **options):
        """Return the statistics and the samples of two lists of documents.

        A document is an array of tree indices. Repeats count as distinct documents.
        """
        seed = int(rng.integers(2**32))
        spec = CompareSpec(inputs=["a", "b"], seed=seed, model=self._model, **options)
        tree_sets, points = [], []
        for name, documents in zip("ab", (first_documents, second_documents), strict=True):
            indices = np.concatenate(documents)
            keys = rng.integers(2**63, size=len(indices), dtype="u8")
            sizes = list(map(len, documents))
            document_keys = keys[compute_offsets(sizes)[:-1]].repeat(sizes)
            pooled = np.argsort(keys)[: spec.get_pool_size(2)]
            sample = self._trees.take(indices[pooled])
            sample = replace(sample, keys=keys[pooled], documents=document_keys[pooled])
            tree_sets.append(TreeSet(name, sample, len(sample), name))
            points.append(self._points[indices[pooled]])
        estimator = PairwiseEstimator(spec, tree_sets, points, self._ground_metric)
        design = create_sampling_design(tree_sets, spec, spec.match_lengths)
        estimates = estimator.estimate_pairs(design, LocalExecutor(), _NO_CHECKPOINT, _NO_PROGRESS)
        return estimates.pairs[0, 1].statistics, [tree_set.pool for tree_set in tree_sets]


def unmark_documents(documents):
    """Return each tree of `documents` as a document of its own."""
    return list(np.concatenate(documents)[:, None])


def read_tree_samples(*inputs):
    """Return all trees of each input."""
    spec = CompareSpec(inputs=list(inputs), sample="all", engine="local")
    with ExecutorProvider(spec) as executors:
        return [tree_set.pool for tree_set in read_sets(spec, executors, _NO_PROGRESS)]


def flip_relation(forest, relation):
    """Move each dependent with `relation`, and its subtree, to the other side of its head."""
    relations = np.array([get_relation(label) for label in forest.vocabulary])[forest.labels]
    is_before_parent = forest.is_before_parent() ^ (relations == relation)
    root_indices = np.repeat(forest.offsets[:-1], forest.tree_sizes)
    positions = compute_projective_positions(forest.offsets, forest.parents, is_before_parent)
    heads = np.where(forest.parents < 0, -1, positions[root_indices + forest.parents.clip(0)])
    order = np.argsort(root_indices + positions)
    return build_forest_from_heads(forest.offsets, heads[order], relations[order].tolist())


def compute_false_positive_rate(
    populations, documents, split_count, rng, sizes=None, is_unmarked=False, **options
):
    """Return the fraction of random splits of `documents` whose parts differ significantly.

    Args:
        populations: The trees.
        documents: Arrays of tree indices.
        split_count: The number of splits.
        rng: The random generator.
        sizes: The document counts of the two parts. By default they are halves.
        is_unmarked: Whether the second part loses its document boundaries.
        options: The options of `compare`.
    """
    first_size, second_size = sizes or (len(documents) // 2, len(documents) - len(documents) // 2)
    p_values = []
    for _ in range(split_count):
        shuffled = [documents[index] for index in rng.permutation(len(documents))]
        first, second = shuffled[:first_size], shuffled[first_size:][:second_size]
        second = unmark_documents(second) if is_unmarked else second
        statistics, _ = populations.compare_documents(
            first, second, rng, sample=10, trials=1, **options
        )
        p_values.append(statistics.p_value)
    return np.mean([value < _SIGNIFICANCE_LEVEL for value in p_values if value is not None])


def compute_interval_coverage(
    populations, first_documents, second_documents, document_count, repeat_count, rng, **options
):
    """Return the fraction of resampled corpus pairs whose interval contains the true divergence.

    The true divergence is 0 for identical populations, and otherwise the mean of all repeats.
    """
    estimates = []
    for _ in range(repeat_count):
        corpora = [
            [documents[index] for index in rng.integers(len(documents), size=document_count)]
            for documents in (first_documents, second_documents)
        ]
        statistics, _ = populations.compare_documents(*corpora, rng, **options)
        if statistics.low is not None:
            estimates.append((statistics.divergence, statistics.low, statistics.high))
    divergences, lower_bounds, upper_bounds = np.array(estimates).T
    true_divergence = 0 if first_documents is second_documents else divergences.mean()
    return np.mean((lower_bounds <= true_divergence) & (true_divergence <= upper_bounds))


def load_populations(treebanks_directory, names, model="features"):
    """Return the populations of the treebanks `names`, and the documents of each by name."""
    samples = read_tree_samples(*(treebanks_directory / f"UD_{name}" for name in names))
    populations = Populations(samples, model)
    end_offsets = np.cumsum(list(map(len, samples)))
    tree_indices = np.split(np.arange(end_offsets[-1]), end_offsets[:-1])
    return populations, dict(
        zip(names, map(populations.group_by_document, tree_indices), strict=True)
    )


def measure_false_positive_rate(arguments, scratch_directory, split_count=200):
    names = list(dict.fromkeys(name for name, _ in _NULL_CASES))
    populations, documents = load_populations(arguments.treebanks, names)
    for name, options in _NULL_CASES:
        rng = np.random.default_rng(0)
        rate = compute_false_positive_rate(
            populations, documents[name], split_count, rng, **options
        )
        case = f"{name}, {len(documents[name])} documents, {options or 'halves'}"
        print(f"{case}: p < 0.05 in {rate:.3f} of {split_count}", flush=True)


def measure_interval_coverage(arguments, scratch_directory, repeat_count=200):
    names = list(dict.fromkeys(name for case in _INTERVAL_CASES for name in case[:2]))
    populations, documents = load_populations(arguments.treebanks, names)
    for first, second, document_count, is_matched in _INTERVAL_CASES:
        fraction = compute_interval_coverage(
            populations,
            documents[first],
            documents[second],
            document_count,
            repeat_count,
            np.random.default_rng(0),
            match_lengths=is_matched,
            sample=40 if document_count < 50 else 100,
        )
        case = f"{first} and {second}, {document_count} documents, matched {is_matched}"
        print(f"{case}: coverage {fraction:.3f} of {repeat_count}", flush=True)


def measure_flip_detection(arguments, scratch_directory, split_count=20):
    """Flip one relation in a third of a set's trees, and count detections and top explanations.

    All trees are made projective first, so that the side of the head is the only difference.
    """
    treebanks = arguments.treebanks
    english, _ = read_tree_samples(treebanks / "UD_English-EWT", treebanks / "UD_Czech-CAC")
    variants = [
        replace(english, forest=flip_relation(english.get_plain_forest(), relation))
        for relation in (None, *_FLIPPED_RELATIONS)
    ]
    populations = Populations(variants)
    rng = np.random.default_rng(0)
    for variant_index, relation in enumerate(_FLIPPED_RELATIONS, 1):
        detected_count = 0
        top_ranked_count = 0
        for _ in range(split_count):
            first_indices, second_indices = np.array_split(rng.permutation(len(english)), 2)
            is_flipped = rng.random(len(second_indices)) < 1 / 3
            second_indices = second_indices + variant_index * len(english) * is_flipped
            statistics, samples = populations.compare_documents(
                first_indices[:, None], second_indices[:, None], rng, trials=1
            )
            detected_count += statistics.p_value < _SIGNIFICANCE_LEVEL
            top_ranked_count += _find_top_relation(*samples) == relation
        print(
            f"{relation}: of {split_count}, detected {detected_count}, "
            f"ranked first {top_ranked_count}",
            flush=True,
        )


def _find_top_relation(original_sample, flipped_sample):
    """Return the relation of the most overused construction, or None if that is not an arc."""
    flipped_counts, original_counts = (
        count_constructions([sample], np.ones(len(sample)))
        for sample in (flipped_sample, original_sample)
    )
    result = keyness.compute_keyness(flipped_counts, original_counts, is_testable=True)
    is_significant = result.table["p_adjusted"].to_numpy() <= _SIGNIFICANCE_LEVEL
    for row in keyness.select_key_rows(
        result, result.table["effect"].to_numpy(), is_significant, 1
    ):
        if result.kinds[row] not in (constructions.FRAME, constructions.UPOS):
            name = result.table["construction"][row].as_py()
            return split_label(constructions.generalize_name(name, result.kinds[row])).relation
    return None
