"""The comments of CoNLL-U sentences, with those that they inherit from their document."""

import re
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treeembed.common.arrays import BoolArray, Int64Array, compute_offsets, concatenate_ranges
from treeembed.common.errors import UnreadableFileError
from treeembed.trees.annotations import FREE_TEXT_KEY
from treeembed.trees.forest import intern_strings

# Every sentence of a document stores a copy of the document's comments.
_MAX_INHERITED_BYTES = 512 << 20
_ENTRY_OVERHEAD_BYTES = 32
_DOCUMENT_ID_KEY = re.compile(r"newdoc([ _]+id)?|doc(ument)?[ _]?id", re.IGNORECASE)
_DOCUMENT_KEY_PREFIX = re.compile(r"meta::|newdoc[ _]+|(?=doc(ument)?[_.:])")
# These describe a whole document if they are in its first sentence.
_DOCUMENT_PROPERTIES = frozenset(
    {"author", "date", "dialect", "domain", "genre", "license", "period", "register", "source"}
    | {"title", "topic", "url", "year"}
)


class _Scope(IntEnum):
    IGNORED = 0
    DOCUMENT_ID = 1
    PARALLEL_ID = 2
    DOCUMENT = 3
    DOCUMENT_IF_FIRST = 4
    SENTENCE = 5


class Comments(NamedTuple):
    """The comment lines of a chunk, except `sent_id` and `text`.

    Attributes:
        sentence_indices: The sentence that each comment precedes, in ascending order.
        is_detached: Whether a blank line separates the comment from that sentence.
        keys: The text before `=`, or "" for free text.
        values: The text after `=`, or the free text.
    """

    sentence_indices: Int64Array
    is_detached: BoolArray
    keys: pa.StringArray
    values: pa.StringArray


def _classify_key(key: str) -> tuple[_Scope, str]:
    """Return the scope of a comment, and the key under which it is stored."""
    if _DOCUMENT_ID_KEY.fullmatch(key):
        return _Scope.DOCUMENT_ID, key
    if key == "parallel_id":
        return _Scope.PARALLEL_ID, key
    if key == "global.columns":
        return _Scope.IGNORED, key
    if prefix := _DOCUMENT_KEY_PREFIX.match(key):
        return _Scope.DOCUMENT, key[prefix.end() :]
    is_property = key.lower() in _DOCUMENT_PROPERTIES
    return _Scope.DOCUMENT_IF_FIRST if is_property else _Scope.SENTENCE, key or FREE_TEXT_KEY


class CommentResolver:
    """Resolves the comments of one file's chunks, in order. A document may span chunks."""

    def __init__(self) -> None:
        self._document: str | None = None
        self._inherited_keys: list[str] = []
        self._inherited_values = pa.array([], pa.string())

    def resolve_comments(self, comments: Comments, sentence_names: Sequence[str]) -> pa.Table:
        """Return the columns `document`, `parallel_id` and `metadata`, with a row per sentence."""
        sentence_count = len(sentence_names)
        encoded_keys = comments.keys.dictionary_encode()
        classified = [_classify_key(key) for key in encoded_keys.dictionary.to_pylist()]
        inherited_count = len(self._inherited_keys)
        codes, key_names = intern_strings([*self._inherited_keys, *(key for _, key in classified)])
        key_indices = encoded_keys.indices.to_numpy()
        scopes = np.array([scope for scope, _ in classified], np.int8)[key_indices]
        sentence_indices = comments.sentence_indices

        def find_last_rows(scope: _Scope) -> Int64Array:
            rows = np.full(sentence_count, -1)
            rows[sentence_indices[scopes == scope]] = np.flatnonzero(scopes == scope)
            return rows

        id_rows = find_last_rows(_Scope.DOCUMENT_ID)
        starts_document = id_rows >= 0
        document_starts = np.flatnonzero(starts_document)
        document_ids = comments.values.take(id_rows[document_starts]).to_pylist()
        documents = [self._document]
        documents += [
            document_id or sentence_names[start]
            for document_id, start in zip(document_ids, document_starts.tolist(), strict=True)
        ]
        document_indices = np.cumsum(starts_document)
        parallel_rows = find_last_rows(_Scope.PARALLEL_ID)

        is_in_header = starts_document[sentence_indices] & (
            (scopes == _Scope.DOCUMENT_IF_FIRST) | comments.is_detached
        )
        is_metadata = scopes >= _Scope.DOCUMENT
        is_inherited = is_metadata & ((scopes == _Scope.DOCUMENT) | is_in_header)
        # The comments that previous chunks pass on are prepended, as those of a sentence -1.
        values = pa.concat_arrays([self._inherited_values, comments.values])
        key_codes = np.append(codes[:inherited_count], codes[inherited_count:][key_indices])
        sentence_indices = np.append(np.full(inherited_count, -1), sentence_indices)
        is_inherited = np.append(np.ones(inherited_count, bool), is_inherited)
        rows = np.flatnonzero(np.append(np.ones(inherited_count, bool), is_metadata))
        rows, values = _join_repeated_keys(rows, sentence_indices, key_codes, values)
        sentence_indices, key_codes = sentence_indices[rows], key_codes[rows]
        ends = _find_scope_ends(
            sentence_indices, key_codes, is_inherited[rows], document_starts, sentence_count
        )

        continuing = np.flatnonzero(ends > sentence_count)
        self._document = documents[-1]
        self._inherited_keys = [key_names[code] for code in key_codes[continuing]]
        self._inherited_values = values.take(continuing)
        keys = pa.array(key_names, pa.string()).take(key_codes)
        return pa.table(
            {
                "document": pa.array(documents, pa.string()).take(document_indices),
                "parallel_id": comments.values.take(
                    pa.array(parallel_rows, mask=parallel_rows < 0)
                ),
                "metadata": _build_maps(
                    sentence_indices.clip(0),
                    ends.clip(max=sentence_count),
                    key_codes,
                    keys,
                    values,
                    sentence_count,
                ),
            }
        )


def _join_repeated_keys(
    rows: Int64Array, sentence_indices: Int64Array, key_codes: np.ndarray, values: pa.StringArray
) -> tuple[Int64Array, pa.StringArray]:
    """Return one of `rows` per sentence and key, in that order, and their values as lines."""
    groups = (sentence_indices[rows] + 1) << 32 | key_codes[rows]
    order = np.argsort(groups, kind="stable")
    group_starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    offsets = np.append(group_starts, len(rows)).astype(np.int32)
    lines = pa.ListArray.from_arrays(offsets, values.take(rows[order]))
    return rows[order][group_starts], pc.binary_join(lines, "\n")


def _find_scope_ends(
    sentence_indices: Int64Array,
    key_codes: np.ndarray,
    is_inherited: BoolArray,
    document_starts: Int64Array,
    sentence_count: int,
) -> Int64Array:
    """Return the first sentence for which each entry does not hold.

    An inherited entry holds until the next document, or the next inherited entry with its key. The
    end is greater than `sentence_count` if the chunk has neither.
    """
    ends = sentence_indices + 1
    inherited = np.flatnonzero(is_inherited)
    inherited = inherited[np.argsort(key_codes[inherited], kind="stable")]
    next_documents = document_starts.searchsorted(sentence_indices[inherited], "right")
    ends[inherited] = np.append(document_starts, sentence_count + 1)[next_documents]
    has_successor = np.diff(key_codes[inherited]) == 0
    replaced, successors = inherited[:-1][has_successor], inherited[1:][has_successor]
    ends[replaced] = np.minimum(ends[replaced], sentence_indices[successors])
    return ends


def _build_maps(
    starts: Int64Array,
    ends: Int64Array,
    key_codes: np.ndarray,
    keys: pa.StringArray,
    values: pa.StringArray,
    sentence_count: int,
) -> pa.MapArray:
    """Give each entry to the sentences from its start to its end. The last of a key is used."""
    counts = ends - starts
    entry_bytes = pc.add(pc.binary_length(keys), pc.binary_length(values)).to_numpy()
    if counts @ (entry_bytes + _ENTRY_OVERHEAD_BYTES) > _MAX_INHERITED_BYTES:
        raise UnreadableFileError(
            f"copying its document comments to each sentence exceeds {_MAX_INHERITED_BYTES:,} bytes"
        )
    entries = np.repeat(np.arange(len(counts)), counts)
    groups = concatenate_ranges(starts, counts) << 32 | key_codes[entries]
    order = np.argsort(groups, kind="stable")
    order = order[np.diff(groups[order], append=-1) != 0]
    offsets = compute_offsets(np.bincount(groups[order] >> 32, minlength=sentence_count))
    entries = entries[order]
    return pa.MapArray.from_arrays(offsets, keys.take(entries), values.take(entries))
