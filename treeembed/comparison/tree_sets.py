"""Reads the sets to compare. Each is read into a pool: a random sample of bounded size."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from treeembed.common.arrays import Int64Array, UInt64Array, hash_splitmix64
from treeembed.common.errors import TreeembedError
from treeembed.common.progress import Progress
from treeembed.common.skipped import merge_skipped_reports, report_skipped
from treeembed.comparison import documents
from treeembed.comparison.tree_archive import TreeArchive
from treeembed.comparison.tree_sample import TreeSample, TreeSet, select_annotation
from treeembed.config.specs import CompareSpec
from treeembed.execution.provider import ExecutorProvider
from treeembed.loading.inline_sets import InlineSet
from treeembed.loading.sampling import BottomKSampler
from treeembed.loading.tree_batches import (
    describe_missing_column,
    get_group_names,
    iter_tree_batches,
)
from treeembed.readers.chunks import OccurrenceCounter
from treeembed.readers.sources import parse_sources
from treeembed.trees.annotations import LABEL_COLUMNS
from treeembed.trees.forest import Forest, get_relation

_MAX_SETS = 300
# From these sizes, two equal texts or two equal trees are unlikely to be a coincidence.
_MIN_UNIQUE_TEXT_NODES = 6
_MIN_UNIQUE_TREE_NODES = 10
# The annotation that a set can have: that of a bare forest, of untagged CoNLL-U, and all.
_ANNOTATION_LEVELS = ((), ("subtypes",), LABEL_COLUMNS)
_INLINE_BATCH_TREES = 10_000
_logger = logging.getLogger(__name__)


class _SetAccumulator:
    """Accumulates one set's tree count, hashes and bounded sample.

    Attributes:
        digest_sums: The sum of the trees' digests, for each annotation that a comparison can use.
        annotated_counts: For each of `LABEL_COLUMNS`, the number of trees that have it.
    """

    def __init__(self, spec: CompareSpec) -> None:
        def rank_trees(sample: TreeSample) -> Int64Array:
            digests = np.array(sample.get_plain_forest().compute_digests())
            return np.lexsort([digests, hash_splitmix64(sample.keys, spec.seed)])

        self.sampler = BottomKSampler(None, TreeSample.concat, rank_trees)
        self.tree_count = 0
        self.digest_sums = dict.fromkeys(map(spec.select_used_annotation, _ANNOTATION_LEVELS), 0)
        self.annotated_counts = dict.fromkeys(LABEL_COLUMNS, 0)
        self.has_unnamed_document = False
        self._occurrences = OccurrenceCounter()

    def add_batch(self, batch: TreeSample) -> TreeSample:
        """Add `batch`, and return it with its documents, and keys that are unique in the set."""
        digests = {
            annotation: select_annotation(batch, annotation).compute_digests()
            for annotation in self.digest_sums
        }
        plain_digests = [digest.hex() for digest in digests[()]]
        columns = (batch.rows[column].to_pylist() for column in ("name", "text", "size"))
        identities = list(map(_get_identity, plain_digests, *columns))
        repeat_counts = self._occurrences.count_previous(
            [identity + digest for identity, digest in zip(identities, plain_digests, strict=True)]
        )
        hashes = map(xxhash.xxh3_64_intdigest, map(str.encode, identities), repeat_counts.tolist())
        keys = np.fromiter(hashes, np.uint64) << np.uint64(1) | (repeat_counts > 0)
        unique_keys = _mix_digests(keys, digests[()])
        batch = replace(batch, documents=documents.compute_document_keys(batch.rows, unique_keys))
        self.sampler.add_batch(replace(batch, keys=keys))
        self.tree_count += len(batch)
        for annotation, values in digests.items():
            self.digest_sums[annotation] += sum(map(int.from_bytes, values))
        for column in LABEL_COLUMNS:
            self.annotated_counts[column] += int(np.count_nonzero(batch.rows[f"has_{column}"]))
        # The reader names such a document after its first sentence.
        is_unnamed = pc.equal(batch.rows["document"], batch.rows["name"])
        self.has_unnamed_document |= bool(pc.any(is_unnamed).as_py())
        return replace(batch, keys=unique_keys)

    def has_annotation(self, column: str) -> bool:
        return 2 * self.annotated_counts[column] >= self.tree_count


def _mix_digests(keys: UInt64Array, digests: list[bytes]) -> UInt64Array:
    """Return keys that differ for different trees of one text."""
    return hash_splitmix64(keys ^ np.frombuffer(b"".join(digests), np.uint64)[::2])


def _make_keys_unique(pool: TreeSample, salt: int) -> TreeSample:
    """Return `pool` with distinct keys. A duplicate within the set matches no other set."""
    # The lowest bit marks a duplicate of both text and tree.
    keys = np.where(pool.keys % 2, hash_splitmix64(pool.keys, salt), pool.keys)
    _, groups, counts = np.unique(keys, return_inverse=True, return_counts=True)
    ambiguous = np.flatnonzero(counts[groups] > 1)
    digests = pool.get_plain_forest().take(ambiguous).compute_digests()
    keys[ambiguous] = _mix_digests(keys[ambiguous], digests)
    return replace(pool, keys=keys)


def _get_identity(digest: str, name: str, text: str | None, size: int) -> str:
    """Return the string that identifies a sentence across sets.

    Two sets share a long sentence only if they have a common source. A short sentence recurs by
    coincidence, so its `name` must match too.
    """
    if text and text.strip("_ "):
        content, min_size = text, _MIN_UNIQUE_TEXT_NODES
    else:
        content, min_size = digest, _MIN_UNIQUE_TREE_NODES
    return content if size >= min_size else f"{name}\0{content}"


@merge_skipped_reports()
def read_sets(
    spec: CompareSpec,
    executors: ExecutorProvider,
    progress: Progress,
    archive: TreeArchive | None = None,
    inline_sets: Mapping[int, InlineSet] | None = None,
) -> list[TreeSet]:
    """Read `spec.inputs`. Each of `inline_sets` replaces the input at its index."""
    inline_sets = inline_sets or {}
    input_names = _list_input_names(spec, inline_sets)
    accumulators: dict[str, _SetAccumulator] = {}
    seen_relations: set[str] = set()
    unassigned_count = 0
    for set_names, rows in _iter_batches(spec, executors, progress, inline_sets):
        if spec.drop:
            seen_relations.update(map(get_relation, Forest.from_arrow(rows).vocabulary))
        batch = TreeSample.from_rows(rows, spec.drop)
        is_too_short = batch.forest.tree_sizes < spec.min_length
        is_too_long = batch.forest.tree_sizes > (spec.max_length or np.inf)
        report_skipped({"trees under `min_length`": int(is_too_short.sum())})
        report_skipped({"trees over `max_length`": int(is_too_long.sum())})
        is_included = ~(is_too_short | is_too_long)
        for name in dict.fromkeys(set_names.tolist()):
            if name is None:
                unassigned_count += set_names.tolist().count(None)
                continue
            accumulator = accumulators.setdefault(name, _SetAccumulator(spec))
            if len(accumulators) > _MAX_SETS:
                raise TreeembedError(f'`by="{spec.by}"` produces more than {_MAX_SETS} sets')
            set_count = len(accumulators if spec.by else input_names)
            accumulator.sampler.capacity = spec.get_pool_size(set_count)
            indices = np.flatnonzero(is_included & (set_names == name))
            keyed_batch = accumulator.add_batch(batch.take(indices))
            if archive:
                archive.add_batch(name, keyed_batch)
    if spec.by and not accumulators:
        raise TreeembedError(describe_missing_column(spec.by))
    report_skipped({f'trees without "{spec.by}"': unassigned_count})
    if unknown_relations := set(spec.drop) - seen_relations:
        raise TreeembedError(
            f'`drop="{min(unknown_relations)}"` matches no node; '
            "relations are lower case and have no subtype"
        )
    names = sorted(accumulators) if spec.by else filter(accumulators.__contains__, input_names)
    return _build_sets({name: accumulators.pop(name) for name in names}, spec)


def _list_input_names(spec: CompareSpec, inline_sets: Mapping[int, InlineSet]) -> list[str]:
    names: dict[str, int] = {}
    for index, argument in enumerate(spec.inputs):
        if index in inline_sets:
            input_names = [inline_sets[index].name]
        else:
            input_names = [source.name for source in parse_sources([argument])]
        for name in input_names:
            if names.setdefault(name, index) != index and {index, names[name]} & inline_sets.keys():
                raise TreeembedError(f'two sets are named "{name}"; pass a mapping from names')
    if not spec.by and not 2 <= len(names) <= _MAX_SETS:
        # Two inputs with one name are the more specific error.
        parse_sources([] if inline_sets else spec.inputs)
        raise TreeembedError(
            f"compare takes 2 to {_MAX_SETS} sets, got {len(names)}; "
            "pass one input for each set (NAME=INPUT names it), or split one input with `by`"
        )
    return list(names)


def _iter_batches(
    spec: CompareSpec,
    executors: ExecutorProvider,
    progress: Progress,
    inline_sets: Mapping[int, InlineSet],
) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """Yield each tree's set name, or None, and the trees' rows."""
    for name, table in inline_sets.values():
        for start in range(0, len(table), _INLINE_BATCH_TREES):
            rows = table.slice(start, _INLINE_BATCH_TREES)
            yield get_group_names(rows, spec.by) if spec.by else np.full(len(rows), name), rows
    if arguments := [text for index, text in enumerate(spec.inputs) if index not in inline_sets]:
        yield from iter_tree_batches(
            parse_sources(arguments),
            spec,
            group_column=spec.by,
            executors=executors,
            progress=progress,
        )


def _select_common_annotation(
    accumulators: Mapping[str, _SetAccumulator], spec: CompareSpec
) -> tuple[str, ...]:
    """Return the annotation that every set has. Any other would count as a difference."""
    for column, fallback in (("subtypes", ()), ("upos", ("subtypes",))):
        lacking = [name for name, value in accumulators.items() if not value.has_annotation(column)]
        if lacking:
            has_upos = any(value.has_annotation("upos") for value in accumulators.values())
            if has_upos and spec.select_used_annotation(fallback) != spec.select_used_annotation(
                LABEL_COLUMNS
            ):
                ignored = "UPOS tags" if fallback else "UPOS tags and subtypes"
                _logger.warning(
                    "%s has no %s, so they are ignored in all sets", lacking[0], ignored
                )
            return fallback
    return LABEL_COLUMNS


def _build_sets(accumulators: dict[str, _SetAccumulator], spec: CompareSpec) -> list[TreeSet]:
    """Sets of identical trees receive identical keys, regardless of their sentence names."""
    annotation = _select_common_annotation(accumulators, spec)
    hashed_annotation = spec.select_used_annotation(annotation)
    pool_size = spec.get_pool_size(len(accumulators))
    sets = []
    first_pool_by_hash: dict[str, TreeSample] = {}
    for name in list(accumulators):
        accumulator = accumulators.pop(name)
        accumulator.sampler.capacity = pool_size
        pool = accumulator.sampler.get_sample()
        set_hash = f"{accumulator.digest_sums[hashed_annotation] % 2**128:032x}"
        pool = _make_keys_unique(pool, salt=accumulator.digest_sums[()])
        pool = documents.resolve_documents(pool, accumulator.has_unnamed_document)
        has_documents = documents.count_documents(pool) is not None
        first_pool = first_pool_by_hash.setdefault(set_hash, pool)
        if first_pool is not pool:
            is_complete = len(pool) == accumulator.tree_count
            pool = _copy_keys(first_pool, pool, hashed_annotation) if is_complete else first_pool
        sets.append(
            TreeSet(name, pool, accumulator.tree_count, set_hash, has_documents, annotation)
        )
    return sets


def _copy_keys(reference: TreeSample, pool: TreeSample, annotation: tuple[str, ...]) -> TreeSample:
    """Return `pool` with the order, keys and documents of `reference`, which has the same trees."""
    reference_order, pool_order = (
        np.lexsort([sample.keys, np.array(select_annotation(sample, annotation).compute_digests())])
        for sample in (reference, pool)
    )
    ordered_pool = pool.take(pool_order[np.argsort(reference_order)])
    return replace(ordered_pool, keys=reference.keys, documents=reference.documents)
