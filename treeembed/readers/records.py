"""Reader for JSON, JSONL and Parquet records that contain source code or parent arrays."""

import contextlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from typing import IO, Any
from unicodedata import normalize

import numpy as np

from treeembed.common.arrays import compute_offsets
from treeembed.common.errors import NoTreesError, UnreadableFileError
from treeembed.readers import code
from treeembed.readers.chunks import (
    CODE_COST_FACTOR,
    MAX_TREE_NODES,
    TOO_MANY_NODES_REASON,
    Chunk,
    OccurrenceCounter,
    ParseFailure,
    ParseResult,
    ReadOptions,
    Record,
    RecordMetadata,
    TreeMetadata,
)
from treeembed.readers.column_values import format_text
from treeembed.readers.generated import has_generated_header
from treeembed.readers.json_rows import COMMENT_CHARACTERS, iter_array_rows, iter_jsonl_rows
from treeembed.readers.languages import LANGUAGES_BY_NAME
from treeembed.readers.parquet_rows import ParquetRows
from treeembed.readers.prefix import peek_text
from treeembed.readers.record_fields import (
    FORMAT_DETECTION_RECORD_COUNT,
    ChunkItem,
    RecordBuilder,
    build_metadata,
)
from treeembed.readers.record_fields import MISSING_COLUMN_PREFIX as MISSING_COLUMN_PREFIX
from treeembed.readers.record_fields import (
    UNSUPPORTED_LANGUAGE_PREFIX as UNSUPPORTED_LANGUAGE_PREFIX,
)
from treeembed.trees.forest import Forest

LANGUAGE = "parents"
NO_FUNCTION_REASON = "the record has no function"
_RECORD_COST_BYTES = 500
_NODE_COST_BYTES = 60
_NO_CORPUS_REASON = (
    "is not a JSON array or JSON Lines of records with parent indices, or with source code in a "
    "supported language; specify `language`, or the code column with `columns` (code=NAME)"
)
_LEADING_COMMENTS = rf"\s*+(?:[{COMMENT_CHARACTERS}].*\s*+)*+"
_ARRAY_START = re.compile(rf"{_LEADING_COMMENTS}\[{_LEADING_COMMENTS}\{{")
_JSONL_START = re.compile(rf'{_LEADING_COMMENTS}\{{[ \t]*".*(\}}[ \t,]*\n|\Z)')
# A country code, a status code or a title has none of these.
_CODE_PUNCTUATION = re.compile(r"[({=;\n]")


def split_jsonl(stream: IO[bytes], path: str, options: ReadOptions) -> Iterator[Chunk]:
    stream, prefix = peek_text(stream)
    rows = iter_array_rows(stream) if _ARRAY_START.match(prefix) else iter_jsonl_rows(stream)
    return group_into_chunks(RecordBuilder(path, options).iter_records(rows), options.chunk_bytes)


def split_json(stream: IO[bytes], path: str, options: ReadOptions) -> Iterator[Chunk]:
    """Split a JSON array of records, or JSON Lines. Raise NoTreesError for any other content.

    Most `.json` files are configuration or fixtures, in which `code` and `content` are common
    keys. A file is therefore read only if one of its first records is recognizably a tree.
    """
    stream, prefix = peek_text(stream)
    builder = RecordBuilder(path, options)
    keys = [
        json.dumps(name, ensure_ascii=is_escaped)
        for name in builder.tree_columns
        for is_escaped in (False, True)
    ]
    is_array = _ARRAY_START.match(prefix)
    if not (is_array or _JSONL_START.match(prefix)) or not any(key in prefix for key in keys):
        raise NoTreesError(_NO_CORPUS_REASON)
    rows = iter_array_rows(stream) if is_array else iter_jsonl_rows(stream)
    items = _require_corpus(builder.iter_records(rows))
    return group_into_chunks(items, options.chunk_bytes)


def _require_corpus(items: Iterator[ChunkItem]) -> Iterator[ChunkItem]:
    """Return all of `items` if a recognizable tree is among the first, or raise NoTreesError.

    Records in unsupported languages do not count, because a corpus may be sorted by language.
    """
    leading_items: list[ChunkItem] = []
    record_count = 0
    with contextlib.suppress(UnreadableFileError):
        for item in items:
            leading_items.append(item)
            if isinstance(item, Record) and _is_recognizable_tree(item):
                return chain(leading_items, items)
            record_count += isinstance(item, Record | ParseFailure)
            if record_count == FORMAT_DETECTION_RECORD_COUNT:
                break
    skip_reasons = Counter(item for item in leading_items if isinstance(item, str))
    counts = "".join(f"; it has {count:,} {kind}" for kind, count in skip_reasons.most_common(3))
    raise NoTreesError(f"{_NO_CORPUS_REASON}{counts}")


def _is_recognizable_tree(record: Record) -> bool:
    text, parents = record.fields["code"], record.fields["parents"]
    if parents is not None:
        return isinstance(parents, list) and (-1 in parents or "-1" in parents)
    return isinstance(text, str) and bool(_CODE_PUNCTUATION.search(text))


def split_parquet(stream: IO[bytes], path: str, options: ReadOptions) -> Iterator[Chunk]:
    parquet_rows = ParquetRows(stream)
    builder = RecordBuilder(path, options, parquet_rows.index_column)
    if not any(name in parquet_rows.column_names for name in builder.tree_columns):
        raise NoTreesError(builder.describe_missing_tree_column(parquet_rows.column_names))
    rows = parquet_rows.iter_rows(builder.requested_columns)
    return group_into_chunks(builder.iter_records(rows), options.chunk_bytes)


def collect_metadata(chunk: Chunk, result: ParseResult) -> list[RecordMetadata]:
    """List the records of `chunk` that have no tree, have a reject, or have an ambiguous id.

    The id of any other record is its tree's `name`, or at function level the part of
    `qualified_name` before the last colon.
    """
    qualified_names = defaultdict(list)
    for tree in result.tree_metadata:
        qualified_names[tree.start_line].append(tree.qualified_name)
    rejected_lines = {reject.line for reject in result.rejects}
    metadata = list(chunk.record_metadata)
    for record, record_id in zip(chunk.records, chunk.names, strict=True):
        names = qualified_names[record.start_line]
        is_ambiguous = any(":" in name[len(record_id) + 1 :] for name in names)
        if is_ambiguous or record.start_line in rejected_lines:
            metadata.append(build_metadata(record))
        elif not names:
            metadata.append(build_metadata(record, NO_FUNCTION_REASON))
    return sorted(metadata, key=lambda record: record.line)


def group_into_chunks(items: Iterable[ChunkItem], chunk_bytes: int) -> Iterator[Chunk]:
    """Group records, failures and skip reasons into chunks. A record must have an `id` field."""
    occurrence_counter = OccurrenceCounter()
    pending_items: list[ChunkItem] = []
    cost_bytes = 0

    def build_chunk() -> Chunk:
        records = [item for item in pending_items if isinstance(item, Record)]
        names = [record.fields["id"] for record in records]
        return Chunk(
            cost_bytes,
            records=records,
            names=names,
            occurrences=occurrence_counter.count_previous(names).tolist(),
            rejects=[item for item in pending_items if isinstance(item, ParseFailure)],
            skipped=Counter(item for item in pending_items if isinstance(item, str)),
            record_metadata=[item for item in pending_items if isinstance(item, RecordMetadata)],
        )

    for item in items:
        pending_items.append(item)
        if isinstance(item, RecordMetadata):
            # Metadata precedes its failure and adds no cost: stores depend on the chunk boundaries.
            continue
        cost_bytes += _RECORD_COST_BYTES
        if isinstance(item, Record):
            text = item.fields.get("code")
            parents = item.fields.get("parents")
            cost_bytes += CODE_COST_FACTOR * len(text) if isinstance(text, str) else 0
            cost_bytes += _NODE_COST_BYTES * len(parents) if isinstance(parents, list) else 0
        if cost_bytes >= chunk_bytes:
            yield build_chunk()
            pending_items = []
            cost_bytes = 0
    yield build_chunk()


def parse_chunk(chunk: Chunk, path: str, options: ReadOptions) -> ParseResult:
    items = [
        (
            record,
            TreeMetadata(
                name,
                name,
                occurrence,
                record.start_line,
                record.end_line,
                LANGUAGE,
                "",
                record.carried,
            ),
        )
        for record, name, occurrence in zip(
            chunk.records, chunk.names, chunk.occurrences, strict=True
        )
    ]
    parts: list[ParseResult] = []
    for (is_code, _), group in groupby(items, lambda item: _get_record_kind(item[0])):
        group_items = list(group)
        batches = [[item] for item in group_items] if is_code else [group_items]
        for batch in batches:
            parts += _parse_or_reject(batch, options)
    return ParseResult.concat(parts)


def _get_record_kind(record: Record) -> tuple[bool, bool]:
    """Return whether `record` lacks parents (so it is code), and whether it lacks labels."""
    return record.fields["parents"] is None, record.fields["labels"] is None


def _parse_or_reject(
    items: list[tuple[Record, TreeMetadata]], options: ReadOptions
) -> list[ParseResult]:
    """Parse one code record or a batch of parent arrays. Bisection isolates invalid records."""
    record, metadata = items[0]
    try:
        if record.fields["parents"] is None:
            return [_parse_code_record(record, metadata, options)]
        trees = [(item.fields["parents"], item.fields["labels"], tree) for item, tree in items]
        return [parse_parents(trees)]
    except UnreadableFileError as error:
        if len(items) == 1:
            return [
                ParseResult(
                    rejects=[ParseFailure(record.start_line, f"record {metadata.name}: {error}")]
                )
            ]
    halves = items[: len(items) // 2], items[len(items) // 2 :]
    return [part for half in halves for part in _parse_or_reject(half, options)]


def _parse_code_record(
    record: Record, record_tree: TreeMetadata, options: ReadOptions
) -> ParseResult:
    text = record.fields["code"]
    if not isinstance(text, str):
        raise UnreadableFileError("its code is not a string")
    result = code.parse_snippet(text, LANGUAGES_BY_NAME[record.fields["language"]], options.unit)
    record_tree = record_tree._replace(
        is_generated=has_generated_header(text.encode(errors="replace"))
    )
    tree_metadata = [
        record_tree._replace(
            language=code_tree.language,
            text=code_tree.text,
            has_syntax_error=code_tree.has_syntax_error,
            is_test=code_tree.is_test,
        )
        for code_tree in result.tree_metadata
    ]
    if options.unit == "function":
        tree_metadata = [
            tree._replace(
                name=code_tree.name,
                qualified_name=f"{record_tree.name}:{code_tree.qualified_name}",
                occurrence=record_tree.occurrence << 32 | code_tree.occurrence,
            )
            for tree, code_tree in zip(tree_metadata, result.tree_metadata, strict=True)
        ]
    elif not tree_metadata and not result.rejects:
        raise UnreadableFileError("it contains no code")
    rejects = [
        ParseFailure(record.start_line, f"record {record_tree.name}: {cause}, on its line {line}")
        for line, cause in result.rejects
    ]
    return replace(result, tree_metadata=tree_metadata, rejects=rejects)


def parse_parents(trees: Sequence[tuple[Any, Any, TreeMetadata]]) -> ParseResult:
    """Build trees from (parents, labels, metadata). Either all or none of them have labels.

    A tree's text is its labels in input order, or its parent indices if it has no labels.
    """
    for parents, labels, _ in trees:
        if not isinstance(parents, list | tuple | np.ndarray) or not isinstance(
            labels, list | None
        ):
            raise UnreadableFileError("parents and labels must be lists")
        if len(parents) > MAX_TREE_NODES:
            raise UnreadableFileError(TOO_MANY_NODES_REASON)
    words_by_tree = [
        _normalize_labels(parents if labels is None else labels) for parents, labels, _ in trees
    ]
    try:
        forest = Forest.from_parents(
            [parents for parents, _, _ in trees], None if trees[0][1] is None else words_by_tree
        )
    except ValueError as error:
        raise UnreadableFileError(str(error)) from None
    word_offsets = compute_offsets(
        [len(word.encode()) + 1 for words in words_by_tree for word in words]
    )
    roots = np.repeat(forest.offsets[:-1], forest.tree_sizes)
    input_indices = roots + forest.positions
    spans = (
        np.column_stack([word_offsets[input_indices], word_offsets[input_indices + 1] - 1])
        - word_offsets[roots, None]
    )
    tree_metadata = [
        metadata._replace(text=" ".join(words))
        for (_, _, metadata), words in zip(trees, words_by_tree, strict=True)
    ]
    return ParseResult(forest, spans.astype(np.int32), tree_metadata)


def _normalize_labels(values: Iterable[object]) -> list[str]:
    labels = list(map(str, values))
    return (
        labels
        if "".join(labels).isascii()
        else [normalize("NFC", format_text(label)) for label in labels]
    )
