"""The `evaluate` command: the retrieval metrics of each method on each partition of the input."""

import logging
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from treeembed.common.arrays import BoolArray, Int64Array
from treeembed.common.errors import TreeembedError
from treeembed.common.progress import Progress
from treeembed.common.skipped import merge_skipped_reports, report_skipped
from treeembed.config.specs import EvaluateSpec
from treeembed.evaluation import metrics
from treeembed.evaluation.methods import TF_IDF_METHOD, EvaluationCorpus, iter_methods
from treeembed.loading.sampling import create_row_sampler, is_held_out
from treeembed.loading.tree_batches import get_column_values, iter_tree_batches
from treeembed.models.config import Model
from treeembed.readers.sources import parse_sources
from treeembed.results.core import Evaluation
from treeembed.token_index.token_vectors import extract_words
from treeembed.trees.forest import Forest
from treeembed.trees.mutations import mutate_trees

_MIN_TREES = 50
_MIN_HELD_OUT_TREES = 10
_MAX_PARTITIONS = 300
_MAX_MUTATION_ATTEMPTS = 8
# Exact nearest-neighbor search takes minutes for larger trees.
_MAX_TREE_NODES = 5000
_logger = logging.getLogger(__name__)


class _Partition:
    """A sample of one partition's unique trees, in a random order that depends only on the seed."""

    def __init__(self, spec: EvaluateSpec) -> None:
        self._spec = spec
        self._sampler = create_row_sampler(
            spec.trees + spec.queries, spec.seed, "key" if spec.classes else "digest"
        )
        self._held_out_sampler = create_row_sampler(2 * spec.queries, spec.seed)

    def add_batch(self, rows: pa.Table) -> None:
        self._sampler.add_batch(rows)
        if not self._spec.classes:
            self._held_out_sampler.add_batch(rows.filter(is_held_out(rows)))

    def is_large_enough(self) -> bool:
        min_held_out = min(_MIN_HELD_OUT_TREES, 2 * self._spec.queries)
        if not self._spec.classes and len(self._held_out_sampler.get_sample()) < min_held_out:
            return False
        return len(self._sampler.get_sample()) >= _MIN_TREES

    def get_candidates(self) -> pa.Table:
        return self._sampler.get_sample().slice(0, self._spec.trees)

    def split_queries(self) -> tuple[pa.Table, pa.Table, Int64Array]:
        """Return the candidates, the queries, and the indices of as many candidates to mutate.

        The queries and the trees to mutate are among those that `train` holds out.
        """
        held_out = self._held_out_sampler.get_sample()
        rows = self._sampler.get_sample()
        query_count = min(len(held_out) // 2, self._spec.trees)
        queries = held_out.slice(0, query_count)
        originals = held_out.slice(query_count, query_count)
        used_digests = held_out["digest"].slice(0, 2 * query_count).combine_chunks()
        distractors = rows.filter(pc.invert(pc.is_in(rows["digest"], used_digests)))
        distractors = distractors.slice(0, self._spec.trees - query_count)
        order = np.random.default_rng(self._spec.seed).permutation(query_count + len(distractors))
        candidates = pa.concat_tables([originals, distractors]).take(order)
        return candidates, queries, np.argsort(order)[:query_count]


def evaluate_models(spec: EvaluateSpec, progress: Progress) -> list[Evaluation]:
    models = [(name, Model.load(name)) for name in dict.fromkeys(spec.models)]
    partitions = _read_partitions(spec, progress)
    too_small = sorted(
        name for name, partition in partitions.items() if not partition.is_large_enough()
    )
    if len(too_small) == len(partitions):
        message = (
            f"an evaluation needs about 100 distinct trees of at most {_MAX_TREE_NODES:,} nodes"
        )
        if spec.classes:
            message += f' with a value for "{spec.classes}"'
        if spec.per != "all":
            message += f" in one {spec.per}"
        raise TreeembedError(message)
    if too_small:
        _logger.warning("skipped parts with too few distinct trees: %s", ", ".join(too_small))
    evaluations: list[Evaluation] = []
    evaluate_partition = _evaluate_by_class if spec.classes else _evaluate_by_edit_distance
    with progress.track_step("measuring", len(partitions) - len(too_small), "parts") as advance:
        for name in sorted(partitions.keys() - too_small):
            evaluations += evaluate_partition(name, partitions[name], models, spec)
            advance(1)
    return evaluations


@merge_skipped_reports()
def _read_partitions(spec: EvaluateSpec, progress: Progress) -> dict[str, _Partition]:
    partitions: dict[str, _Partition] = {}
    column = None if spec.per == "all" else spec.per
    for _, rows in iter_tree_batches(
        parse_sources(spec.inputs), spec, carried_columns=(column, spec.classes), progress=progress
    ):
        names = _get_labels(rows, column) if column else np.full(len(rows), "all")
        is_included = rows["size"].to_numpy() <= _MAX_TREE_NODES
        report_skipped({f"trees over {_MAX_TREE_NODES:,} nodes": int((~is_included).sum())})
        is_included = _exclude_unlabelled(is_included, names, spec.per)
        if spec.classes:
            classes = _get_labels(rows, spec.classes)
            rows = _append_class_columns(rows, classes)
            is_included = _exclude_unlabelled(is_included, classes, spec.classes)
        for name in dict.fromkeys(names[is_included].tolist()):
            partition = partitions.setdefault(name, _Partition(spec))
            partition.add_batch(rows.filter(is_included & (names == name)))
        if len(partitions) > _MAX_PARTITIONS:
            raise TreeembedError(f'`per="{spec.per}"` produces more than {_MAX_PARTITIONS} parts')
    return partitions


def _exclude_unlabelled(mask: BoolArray, labels: np.ndarray, column: str) -> BoolArray:
    """Return `mask` without the rows whose label is empty, and report their count."""
    is_missing = mask & (labels == "")
    report_skipped({f'trees without a value for "{column}"': int(is_missing.sum())})
    return mask & ~is_missing


def _get_labels(rows: pa.Table, column: str) -> np.ndarray:
    """Return the values of `column` as strings. Null and NaN become the empty string."""
    labels = [
        "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value)
        for value in get_column_values(rows, column)
    ]
    return np.array(labels, object)


def _append_class_columns(rows: pa.Table, classes: np.ndarray) -> pa.Table:
    """Append `class`, and a deduplication `key` under which a tree counts once in each class."""
    pairs = zip(rows["digest"].to_pylist(), classes, strict=True)
    keys = [xxhash.xxh3_128_digest(digest + name.encode()) for digest, name in pairs]
    return rows.append_column("class", [classes]).append_column("key", [keys])


def _build_corpus(rows: pa.Table, candidate_count: int) -> EvaluationCorpus:
    forest = Forest.from_arrow(rows)
    texts = [] if rows["text"].null_count else rows["text"].to_pylist()
    return EvaluationCorpus(forest, extract_words(rows, forest), texts, candidate_count)


def _evaluate_by_class(
    name: str, partition: _Partition, models: Sequence[tuple[str, Model]], spec: EvaluateSpec
) -> Iterator[Evaluation]:
    rows = partition.get_candidates()
    _, classes, class_sizes = np.unique(
        rows["class"].to_numpy(), return_inverse=True, return_counts=True
    )
    if len(class_sizes) < 2 or class_sizes.max() < 2:
        raise TreeembedError(f'in "{name}", `classes` needs two classes, and one with two trees')
    query_count = int(class_sizes[class_sizes > 1].sum())
    for method, compute_distances in iter_methods(_build_corpus(rows, len(rows)), models):
        hit_rate, map_at_r = metrics.compute_class_metrics(compute_distances, classes)
        yield Evaluation(name, method, len(rows), query_count, hit=hit_rate, map_at_r=map_at_r)


def _evaluate_by_edit_distance(
    name: str, partition: _Partition, models: Sequence[tuple[str, Model]], spec: EvaluateSpec
) -> Iterator[Evaluation]:
    candidate_rows, query_rows, original_indices = partition.split_queries()
    candidate_count, query_count = len(candidate_rows), len(query_rows)
    rng = np.random.default_rng([spec.seed, 1])
    corpus = _build_corpus(pa.concat_tables([candidate_rows, query_rows]), candidate_count)
    mutants = mutate_trees(
        corpus.forest, original_indices, rng, attempt_count=_MAX_MUTATION_ATTEMPTS
    )
    forest = Forest.concat([corpus.forest, mutants.forest])
    words = corpus.words.take(
        np.append(np.arange(len(corpus.forest.parents)), mutants.source_nodes)
    )
    corpus = corpus._replace(forest=forest, words=words)
    query_indices, mutant_indices = np.split(np.arange(candidate_count, len(forest)), [query_count])
    candidates = forest.take(range(candidate_count))

    exact_neighbors = None
    if candidate_count > spec.shortlist:
        exact_neighbors = metrics.find_exact_neighbors(
            forest.take(query_indices), candidates, metrics.RECALL_NEIGHBOR_COUNT
        )
    pairs = metrics.EqualSizePairs(forest, candidate_count, query_indices, rng)
    for method, compute_distances in iter_methods(corpus, models):
        recall = mutant_accuracy = None
        if exact_neighbors:
            recall = metrics.compute_shortlist_recall(
                compute_distances, query_indices, exact_neighbors, spec.shortlist
            )
        if method != TF_IDF_METHOD:  # A mutant has no text.
            nearest = metrics.find_nearest_candidates(compute_distances, mutant_indices)
            mutant_accuracy = metrics.compute_top1_accuracy(nearest, original_indices)
        correlation = pairs.compute_correlation(compute_distances)
        yield Evaluation(
            name, method, candidate_count, query_count, recall, mutant_accuracy, correlation
        )
    nearest = metrics.find_exact_neighbors(mutants.forest, candidates, 1)
    accuracy = metrics.compute_top1_accuracy(nearest, original_indices)
    yield Evaluation(name, "exact edit distance", candidate_count, query_count, mutant=accuracy)
