"""The input and output types that all readers share.

A reader splits a file, in one pass, into chunks that can be parsed independently on any worker.
"""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import IO, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from treeembed.common.arrays import Int32Array, Int64Array, UInt64Array
from treeembed.common.errors import TreeembedError, UnreadableFileError
from treeembed.readers.compression import split_compression_suffix
from treeembed.trees.annotations import concat_annotations
from treeembed.trees.forest import Forest

Unit = Literal["function", "file"]

MAX_TREE_NODES = 1_000_000
TOO_MANY_NODES_REASON = f"the tree is over the limit of {MAX_TREE_NODES:,} nodes"
MAX_LINE_CHARACTERS = 64 << 20
# Parsing cost is measured in bytes of CoNLL-U. A byte of source code costs about four times as
# much.
CODE_COST_FACTOR = 4
_DEFAULT_CHUNK_BYTES = 4 << 20
# A shard's text must fit the 32-bit offsets of an Arrow array.
_MAX_CHUNK_BYTES = 256 << 20


def get_chunk_bytes() -> int:
    """Return the parsing cost at which a chunk ends: `TREEEMBED_CHUNK_BYTES`, or 4 MiB."""
    text = os.environ.get("TREEEMBED_CHUNK_BYTES") or str(_DEFAULT_CHUNK_BYTES)
    if not text.isdecimal() or not 1 <= int(text) <= _MAX_CHUNK_BYTES:
        raise TreeembedError(
            f"TREEEMBED_CHUNK_BYTES must be an integer from 1 to {_MAX_CHUNK_BYTES}, got {text!r}"
        )
    return int(text)


@dataclass(frozen=True)
class ReadOptions:
    """Options that control how files are converted into trees.

    Attributes:
        unit: Whether source code yields one tree per function or per file.
        language: The programming language of records that specify none.
        columns: The column name for each role of a record, such as `code` or `id`.
        carry: The record columns to store with each tree.
        exclude: Patterns of paths to skip, in gitignore syntax.
        vendored: Whether to read vendored and minified code.
        reads_words: Whether to read only CoNLL-U files and fill `ParseResult.words`.
        parser: The dependency parser for raw text, which is not read without one.
        chunk_bytes: The parsing cost at which a chunk ends. Workers receive the driver's value.
        partitions: The Hive partitions that enclose the file, which may be above its source.
    """

    unit: Unit | None = None
    language: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    carry: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    vendored: bool = False
    reads_words: bool = False
    parser: str | None = None
    chunk_bytes: int = field(default_factory=get_chunk_bytes)
    partitions: Mapping[str, str | int | None] = field(default_factory=dict)

    def format_record_options(self) -> str:
        """Return the record options as command-line flags, the form that a manifest stores."""
        flags = [f"--column {role}={name}" for role, name in sorted(self.columns.items())]
        flags += [f"--carry {name}" for name in self.carry]
        if self.language:
            flags.append(f"--language {self.language}")
        if self.parser:
            flags.append(f"--parser {self.parser}")
        return " ".join(flags)


class ParseFailure(NamedTuple):
    """Input that produced no tree. A `line` of 0 denotes the whole file."""

    line: int
    cause: str


class Record(NamedTuple):
    """One JSONL or Parquet record, or one bracketing. `carried` is a JSON object."""

    start_line: int
    end_line: int
    fields: Mapping[str, Any]
    carried: str | None = None


class RecordMetadata(NamedTuple):
    """A JSONL or Parquet record that the rows of its trees do not fully identify.

    `digest` is a hash of its content. `skip_reason` is set if it has neither a tree nor a
    `ParseFailure`.
    """

    line: int
    record_id: str
    language: str | None
    carried: str | None
    digest: str
    skip_reason: str | None = None


class ScannedSentences(NamedTuple):
    """The line offsets of a CoNLL-U chunk, and each sentence's ranges and resolved comments."""

    line_starts: Int64Array
    ranges: Int64Array
    comments: pa.Table


@dataclass(frozen=True)
class Chunk:
    """A part of a file, with the context from preceding parts that its parser requires.

    Attributes:
        cost_bytes: The estimated parsing cost, in bytes of CoNLL-U.
        content: The UTF-8 text, for source code and CoNLL-U.
        records: The records, for JSONL, Parquet and brackets.
        first_line: The line number in the file at which `content` starts.
        names: The name of each sentence or record. For raw text, the name of its one document.
        occurrences: For each of `names`, the count of its previous uses in the file.
        columns: The CoNLL-U column names.
        sentences: For CoNLL-U, the result of the splitter's scan.
        rejects: The failures detected while splitting the file.
        skipped: The count of skipped items for each reason.
        record_metadata: The records that were rejected or skipped while splitting the file.
        is_generated: The file's attribute `linguist-generated`, which overrides its header.
    """

    cost_bytes: int = 0
    content: bytes = b""
    records: Sequence[Record] = ()
    first_line: int = 1
    names: Sequence[str] = ()
    occurrences: Sequence[int] = ()
    columns: tuple[str, ...] = ()
    rejects: Sequence[ParseFailure] = ()
    skipped: Mapping[str, int] = field(default_factory=dict)
    record_metadata: Sequence[RecordMetadata] = ()
    sentences: ScannedSentences | None = None
    is_generated: bool | None = None


class TreeMetadata(NamedTuple):
    """A tree's location and text. `occurrence` counts previous uses of `qualified_name`.

    The other fields are the columns of the same names, which `Tree` documents.
    """

    name: str
    qualified_name: str
    occurrence: int
    start_line: int
    end_line: int
    language: str
    text: str
    carried: str | None = None
    has_syntax_error: bool = False
    is_test: bool = False
    is_generated: bool = False
    cell: int | None = None
    cell_line: int | None = None


@cache
def _get_empty_forest() -> Forest:
    return Forest.concat([])


@dataclass
class ParseResult:
    """The trees and failures of one chunk.

    Attributes:
        forest: The trees.
        spans: The start and end byte offset of each node in the UTF-8 text of its tree.
        tree_metadata: One entry per tree.
        rejects: The input that produced no tree.
        reject_digests: The `hash_text` of each reject's code, if the reader knows its extent.
        words: With `ReadOptions.reads_words`, one row per node in surface order. `concat` drops it.
        annotations: For dependency trees, one row of `ANNOTATION_SCHEMA` per tree.
    """

    forest: Forest = field(default_factory=_get_empty_forest)
    spans: Int32Array = field(default_factory=lambda: np.empty((0, 2), np.int32))
    tree_metadata: list[TreeMetadata] = field(default_factory=list)
    rejects: list[ParseFailure] = field(default_factory=list)
    reject_digests: dict[ParseFailure, str] = field(default_factory=dict)
    words: pa.Table | None = None
    annotations: pa.Table | None = None

    def add_reject(self, reject: ParseFailure, text: bytes) -> None:
        """Append `reject`, with the digest of `text`. Equal rejects share a combined digest."""
        self.rejects.append(reject)
        self.reject_digests[reject] = hash_text(self.reject_digests.get(reject, "").encode() + text)

    @classmethod
    def concat(cls, parts: Sequence["ParseResult"]) -> "ParseResult":
        return cls(
            Forest.concat([part.forest for part in parts]),
            np.concatenate([np.empty((0, 2), np.int32), *(part.spans for part in parts)]),
            [metadata for part in parts for metadata in part.tree_metadata],
            [reject for part in parts for reject in part.rejects],
            {reject: digest for part in parts for reject, digest in part.reject_digests.items()},
            annotations=concat_annotations(
                [(part.annotations, len(part.forest)) for part in parts]
            ),
        )


def hash_text(text: bytes) -> str:
    """Return a digest of `text` that ignores indentation and line breaks."""
    return xxhash.xxh3_64_hexdigest(b" ".join(text.split()))


def get_suffix(path: str) -> str:
    """Return the lowercase extension of `path`, ignoring a compression extension.

    That of a `Rakefile` is `.rake`.
    """
    root, suffix = os.path.splitext(split_compression_suffix(path)[0].lower())
    return suffix or (".rake" if root.rpartition("/")[2] == "rakefile" else "")


def open_text(stream: IO[bytes]) -> IO[str]:
    return io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")


def require_text(text: str) -> None:
    """Raise UnreadableFileError if `text` is binary data.

    An isolated NUL is accepted, because real source files contain them in string literals.
    """
    prefix = text[:8000]
    if "\0" in prefix and prefix.count("\0") + prefix.count("\ufffd") > len(prefix) / 20:
        raise UnreadableFileError("contains NUL bytes, so it is binary or UTF-16; save it as UTF-8")


class OccurrenceCounter:
    """Counts the previous occurrences of each name in a file, using eight bytes per name."""

    def __init__(self) -> None:
        self._sorted_runs: list[UInt64Array] = []

    def count_previous(self, names: Sequence[str]) -> Int64Array:
        """Record `names`, and return for each one how many times it was recorded before."""
        hashes = np.array([xxhash.xxh3_64_intdigest(name.encode()) for name in names], np.uint64)
        order = np.argsort(hashes, kind="stable")
        sorted_run = hashes[order]
        previous_counts = np.arange(len(sorted_run)) - sorted_run.searchsorted(sorted_run)
        for previous_run in self._sorted_runs:
            previous_counts += previous_run.searchsorted(
                sorted_run, "right"
            ) - previous_run.searchsorted(sorted_run)
        while self._sorted_runs and len(self._sorted_runs[-1]) <= len(sorted_run):
            sorted_run = np.concatenate([self._sorted_runs.pop(), sorted_run])
            sorted_run.sort()
        self._sorted_runs.append(sorted_run)
        return previous_counts[np.argsort(order)]


def iter_bounded_lines(stream: IO[bytes]) -> Iterator[tuple[int, str]]:
    """Yield (line number, line), from 1. A line must be shorter than `MAX_LINE_CHARACTERS`."""
    text_stream = open_text(stream)
    line_number = 0
    while line := text_stream.readline(MAX_LINE_CHARACTERS):
        line_number += 1
        if line_number == 1:
            require_text(line)
        if len(line) == MAX_LINE_CHARACTERS:
            raise UnreadableFileError(
                f"line {line_number} is over {MAX_LINE_CHARACTERS:,} characters"
            )
        yield line_number, line
