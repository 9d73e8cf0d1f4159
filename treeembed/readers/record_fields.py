"""Mapping of a row's columns and partition values to the fields of a record."""

import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice, takewhile
from typing import Any
from urllib.parse import unquote

from treeembed.common.errors import NoTreesError, UnreadableFileError
from treeembed.common.validation import is_missing
from treeembed.readers import code
from treeembed.readers.chunks import ParseFailure, ReadOptions, Record, RecordMetadata, hash_text
from treeembed.readers.column_values import format_json, format_text
from treeembed.readers.decoding import read_source_text
from treeembed.readers.json_rows import InvalidRow, Row
from treeembed.readers.languages import LANGUAGES_BY_NAME

UNSUPPORTED_LANGUAGE_PREFIX = "records in"
MISSING_COLUMN_PREFIX = "no record has the column"
# A file is classified as unrelated data if this many initial records have no tree column.
FORMAT_DETECTION_RECORD_COUNT = 100
# The candidate column names for each role, in order of precedence.
_DEFAULT_COLUMNS_BY_ROLE = {
    "id": ("id", "func_code_url"),
    "language": ("language", "lang"),
    "code": ("code", "func", "content", "func_code_string", "whole_func_string"),
    "parents": ("parents",),
    "labels": ("labels",),
}
# For a record with no id: a column that identifies the dataset, and the columns that form the id.
_DATASET_ID_COLUMNS = (
    ("func_name", ("url",)),  # CodeSearchNet, in its original JSONL
    ("content", ("max_stars_repo_name", "max_stars_repo_path")),  # The Stack v1 and dedup
    ("content", ("repository_name", "path")),  # The Stack smol
    ("content", ("repo_name", "path")),  # The Stack v2
)
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_MAX_NAME_CHARACTERS = 40
_MAX_LISTED_COLUMNS = 12

# A string is the reason for which a record is skipped.
ChunkItem = Record | ParseFailure | RecordMetadata | str


def parse_partitions(path: str) -> dict[str, str | int | None]:
    """Return the value of each Hive partition directory, `NAME=VALUE`, in the file's `path`."""
    partitions: dict[str, str | int | None] = {}
    for directory in path.split("/")[:-1]:
        name, separator, text = map(unquote, directory.partition("="))
        if name and separator:
            value = int(text) if _CANONICAL_INTEGER.fullmatch(text) else text
            partitions[name] = None if text == _NULL_PARTITION else value
    return partitions


def parse_enclosing_partitions(address: str) -> dict[str, str | int | None]:
    """Return the partitions that directly enclose the file at `address`, even above its source."""
    *directories, file_name = address.split("/")
    partitions = list(takewhile(lambda name: "=" in name, reversed(directories)))
    return parse_partitions("/".join([*reversed(partitions), file_name]))


class RecordBuilder:
    """Builds the records of one file.

    Args:
        path: The path of the file. Its Hive partitions supply the values that a row lacks.
        options: The read options.
        index_column: A column to use as the id of a record that has no other.

    Attributes:
        tree_columns: The columns that may hold code or parent indices.
        requested_columns: All columns that `iter_records` may access.
    """

    def __init__(self, path: str, options: ReadOptions, index_column: str | None = None) -> None:
        self._path = path
        self._options = options
        self._partitions = {**options.partitions, **parse_partitions(path)}
        self._columns_by_role = _DEFAULT_COLUMNS_BY_ROLE | {
            role: (column,) for role, column in options.columns.items()
        }
        self.tree_columns = (*self._columns_by_role["code"], *self._columns_by_role["parents"])
        role_columns = {name for names in self._columns_by_role.values() for name in names}
        self._fallback_ids = [] if "id" in options.columns else list(_DATASET_ID_COLUMNS)
        if self._fallback_ids and index_column and index_column not in role_columns:
            self._fallback_ids.append((index_column, (index_column,)))
        self.requested_columns = {
            *options.carry,
            *role_columns,
            *(name for marker, names in self._fallback_ids for name in (marker, *names)),
        }

    def iter_records(self, rows: Iterable[Row | InvalidRow]) -> Iterator[ChunkItem]:
        """Yield the items of each row. Raise NoTreesError if no row has a tree column."""
        has_tree_column = False
        empty_record_count = 0
        column_names: Collection[str] = ()
        missing_columns = {
            *self._options.carry,
            *(
                name
                for role, name in self._options.columns.items()
                if name not in _DEFAULT_COLUMNS_BY_ROLE[role]
            ),
        } - self._partitions.keys()
        for row in rows:
            if isinstance(row, InvalidRow):
                row_id = f"{self._path}:{row.start_line}"
                digest = hash_text(row.text.encode())
                yield RecordMetadata(row.start_line, row_id, None, None, digest)
                yield ParseFailure(row.start_line, row.cause)
                continue
            missing_columns -= row.columns.keys()
            if not has_tree_column:
                has_tree_column = any(name in row.columns for name in self.tree_columns)
                column_names = column_names or row.columns.keys()
                empty_record_count += 1
                if not has_tree_column and empty_record_count == FORMAT_DETECTION_RECORD_COUNT:
                    break
            yield from self._convert_row(row)
        if has_tree_column:
            for name in sorted(missing_columns):
                yield ParseFailure(0, f'{MISSING_COLUMN_PREFIX} "{name}"')
        elif empty_record_count:
            raise NoTreesError(self.describe_missing_tree_column(column_names))

    def describe_missing_tree_column(self, column_names: Collection[str] = ()) -> str:
        expected = self._options.columns.get("code", "code, func, content")
        reason = f"has no {expected} or {self._columns_by_role['parents'][0]} column"
        if "blob_id" in column_names:
            return (
                f"{reason}; The Stack v2 has only the blob_id of each file, so download the files "
                "and add them as the column content"
            )
        names = [_format_name(name) for name in islice(column_names, _MAX_LISTED_COLUMNS)]
        if len(column_names) > len(names):
            names.append("...")
        listing = f"; its columns are {', '.join(names)}" if names else ""
        return f"{reason}; specify one with `columns` (code=NAME){listing}"

    def _convert_row(self, row: Row) -> list[ChunkItem]:
        columns = row.columns
        fields = {
            role: _find_value(columns, names) for role, names in self._columns_by_role.items()
        }
        for role in ("id", "language") if self._partitions else ():
            if fields[role] is None:
                fields[role] = _find_value(self._partitions, self._columns_by_role[role])
        fields["id"] = self._format_id(fields["id"], row)
        carried = {
            name: columns.get(name, self._partitions.get(name)) for name in self._options.carry
        }
        carried_json = format_json(carried) if carried else None
        record = Record(row.start_line, row.end_line, fields, carried_json)
        if fields["parents"] is not None:
            return [record]
        if fields["code"] is None:
            return _reject_record(record, f"the record {self.describe_missing_tree_column()}")
        language = str(fields["language"] or self._options.language or "").strip().lower()
        fields["language"] = language
        if not language:
            return _reject_record(record, "the record has no language; specify one with `language`")
        if language not in LANGUAGES_BY_NAME:
            name = _format_name(language)
            metadata = build_metadata(record, f"unsupported language: {name}")
            return [metadata, f"{UNSUPPORTED_LANGUAGE_PREFIX} {name}"]
        if isinstance(fields["code"], bytes):
            try:
                stream = io.BytesIO(fields["code"])
                fields["code"] = read_source_text(stream, code.MAX_FILE_CHARACTERS + 1)
            except UnreadableFileError as error:
                return _reject_record(record, f"record {fields['id']}: {error}")
        return [record]

    def _format_id(self, value: object, row: Row) -> str:
        if value not in (None, ""):
            return format_text(value)
        for marker, names in self._fallback_ids:
            if marker in row.columns:
                parts = [row.columns.get(name, self._partitions.get(name)) for name in names]
                if not any(is_missing(part) or part == "" for part in parts):
                    return "/".join(format_text(part).removeprefix("/") for part in parts)
        return f"{self._path}:{row.start_line}"


def build_metadata(record: Record, skip_reason: str | None = None) -> RecordMetadata:
    fields = record.fields
    content = repr([fields["code"], fields["parents"], fields["labels"]])
    language = _format_name(fields["language"]) if fields["language"] else None
    digest = hash_text(content.encode())
    return RecordMetadata(
        record.start_line, fields["id"], language, record.carried, digest, skip_reason
    )


def _find_value(columns: Mapping[str, Any], names: Iterable[str]) -> Any:
    """Return the first value of the columns `names` that is neither null nor NaN, or None."""
    for name in names:
        if name in columns and not is_missing(columns[name]):
            return columns[name]
    return None


def _reject_record(record: Record, cause: str) -> list[ChunkItem]:
    return [build_metadata(record), ParseFailure(record.start_line, cause)]


def _format_name(value: object) -> str:
    return format_text(value)[:_MAX_NAME_CHARACTERS]
