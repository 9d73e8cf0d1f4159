"""Reader and writer for CoNLL-U. Each sentence is a tree whose nodes are its syntactic words."""

import io
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treeembed.common.arrays import (
    ByteArray,
    Int32Array,
    Int64Array,
    compute_offsets,
)
from treeembed.common.errors import UnreadableFileError
from treeembed.readers import conllu_scan as scan
from treeembed.readers.chunks import (
    MAX_LINE_CHARACTERS,
    MAX_TREE_NODES,
    TOO_MANY_NODES_REASON,
    Chunk,
    OccurrenceCounter,
    ParseFailure,
    ParseResult,
    ReadOptions,
    ScannedSentences,
    require_text,
)
from treeembed.readers.conllu_comments import CommentResolver, Comments
from treeembed.readers.conllu_dialects import detect_columns, repair_white_space_tokens
from treeembed.readers.tree_metadata import MetadataColumns
from treeembed.trees.annotations import ANNOTATION_SCHEMA
from treeembed.trees.forest import ROOT, Forest
from treeembed.trees.heads import add_artificial_roots, build_dependency_forest
from treeembed.trees.traversal import sort_into_preorder

LANGUAGE = "conllu"
# Ends the last line and the last sentence, even if the file does not.
_CHUNK_TERMINATOR = "\n\n"
_DETECTION_BYTES = 1 << 18
_START_COLUMNS = {
    "forms": scan.FORM_START,
    "lemmas": scan.LEMMA_START,
    "upos": scan.UPOS_START,
    "features": scan.FEATURES_START,
    "subtypes": scan.SUBTYPE_START,
}


def split_into_chunks(stream: IO[bytes], path: str, options: ReadOptions) -> Iterator[Chunk]:
    """Split at blank lines. A sentence without `sent_id` is named by its ordinal in the file."""
    # Latin-1 maps bytes to characters one to one, so only line breaks are converted. Decoding and
    # encoding UTF-8 would take as long as the scan, and hold the GIL.
    text_stream = io.TextIOWrapper(stream, "latin-1")
    occurrence_counter = OccurrenceCounter()
    comment_resolver = CommentResolver()
    columns: tuple[str, ...] = ()
    first_line = first_ordinal = 1
    while text := text_stream.read(options.chunk_bytes):
        if not columns:
            require_text(_decode_prefix(text.encode("latin-1")))
        text += _read_rest_of_sentence(text_stream, text[text.rfind("\n") + 1 :])
        content = _normalize_utf8(text.encode("latin-1"))
        columns = columns or detect_columns(_decode_prefix(content))
        data, line_starts, sentences, comments, has_white_space_form = _scan_sentences(content)
        if has_white_space_form:
            content = repair_white_space_tokens(content.decode()).encode()
            data, line_starts, sentences, comments, _ = _scan_sentences(content)
        sentence_ids = _extract_strings(data, sentences.astype(np.int32), scan.NAME_START)
        ordinals = pa.array(np.arange(len(sentences)) + first_ordinal).cast(pa.string())
        names = pc.if_else(pc.equal(sentence_ids, ""), ordinals, sentence_ids)
        occurrences = occurrence_counter.count_previous(names)
        comment_lines = Comments(
            comments[:, scan.SENTENCE_INDEX].astype(np.int64),
            comments[:, scan.IS_DETACHED] > 0,
            _extract_strings(data, comments, scan.KEY_START),
            _extract_strings(data, comments, scan.VALUE_START),
        )
        resolved_comments = comment_resolver.resolve_comments(comment_lines, names)
        yield Chunk(
            len(content),
            content,
            first_line=first_line,
            columns=columns,
            sentences=ScannedSentences(
                line_starts, sentences, names, occurrences, resolved_comments
            ),
        )
        first_line += len(line_starts) - 1 - len(_CHUNK_TERMINATOR)
        first_ordinal += len(names)


def _decode_prefix(content: bytes) -> str:
    return content[:_DETECTION_BYTES].decode(errors="replace")


def _normalize_utf8(content: bytes) -> bytes:
    """Replace invalid sequences, and remove the byte-order marks of concatenated files."""
    if BOM_UTF8[:1] in content:
        content = content.removeprefix(BOM_UTF8).replace(b"\n" + BOM_UTF8, b"\n")
    try:
        _wrap_strings(np.frombuffer(content, np.uint8), np.array([0, len(content)])).validate(
            full=True
        )
    except pa.ArrowInvalid:
        return content.decode(errors="replace").encode()
    return content


def _scan_sentences(content: bytes) -> tuple[ByteArray, Int64Array, Int64Array, Int32Array, bool]:
    """Return `content` as an array, its line starts, and the results of `scan.find_sentences`."""
    data = np.frombuffer(content, np.uint8)
    line_starts = scan.find_line_starts(data)
    sentences, comments, has_white_space_form = scan.find_sentences(data, line_starts)
    return data, line_starts, sentences, comments, has_white_space_form


def _read_rest_of_sentence(text_stream: IO[str], line_prefix: str) -> str:
    """Return the text up to the next blank line that follows a word, and `_CHUNK_TERMINATOR`.

    `line_prefix` is the part of the current line that has been read. A blank line that follows a
    comment, or that is inside a white space token, does not end a sentence.
    """
    lines = []
    remaining_characters = MAX_LINE_CHARACTERS
    follows_word = False
    while line := text_stream.readline(remaining_characters):
        lines.append(line)
        remaining_characters -= len(line)
        if remaining_characters == 0:
            raise UnreadableFileError(f"has no blank line in {MAX_LINE_CHARACTERS:,} characters")
        if fields := (line_prefix + line).split(maxsplit=1):
            follows_word = len(fields) > 1 and not fields[0].startswith("#")
        elif follows_word:
            break
        line_prefix = ""
    return "".join(lines) + _CHUNK_TERMINATOR


def parse_chunk(chunk: Chunk, path: str, options: ReadOptions) -> ParseResult:
    result, words = _parse_sentences(chunk)
    if options.reads_words:
        result.words = _build_word_table(np.frombuffer(chunk.content, np.uint8), words)
    return result


def _build_word_table(data: ByteArray, words: Int32Array) -> pa.Table:
    token_starts = words[:, scan.TOKEN_START]
    is_part = token_starts != words[:, scan.FORM_START]
    columns = {
        "form": _extract_strings(data, words, scan.FORM_START),
        "token": _extract_strings(data, words, scan.TOKEN_START),
        "relation": _extract_strings(data, words, scan.RELATION_START),
        "is_word": words[:, scan.ID] > 0,
        "is_part": is_part,
        "starts_token": ~is_part | (np.diff(token_starts, prepend=-1) != 0),
    }
    return pa.table(columns)


def _parse_sentences(chunk: Chunk) -> tuple[ParseResult, Int32Array]:
    """Return the trees of `chunk`, and the `scan.scan_words` rows of their nodes."""
    assert chunk.sentences is not None
    data = np.frombuffer(chunk.content, np.uint8)
    line_starts, sentences, names, occurrences, comments = chunk.sentences
    column_indices = [
        chunk.columns.index(name) if name in chunk.columns else -1 for name in scan.SCANNED_COLUMNS
    ]
    words, statuses = scan.scan_words(
        data, line_starts, sentences, np.array([*column_indices, len(chunk.columns)])
    )
    failed_statuses = statuses[statuses[:, scan.ERROR_CODE] > 0].tolist()
    rejects = [
        ParseFailure(
            chunk.first_line + line_index,
            _format_error(error_code, _get_line(chunk, line_starts, line_index), word_count, chunk),
        )
        for error_code, line_index, word_count, _ in failed_statuses
    ]

    valid_indices = np.flatnonzero(statuses[:, scan.ERROR_CODE] == 0)
    sentences = sentences[valid_indices]
    offsets = compute_offsets(statuses[valid_indices, scan.WORD_COUNT])
    texts, text_offsets, spans = scan.compute_word_spans(data, sentences, offsets, words)
    if (statuses[valid_indices, scan.ROOT_COUNT] > 1).any():
        offsets, words, spans = _insert_artificial_roots(
            offsets, words, spans, np.diff(text_offsets)
        )
    sizes = np.diff(offsets)
    parents, positions, reachable_counts = sort_into_preorder(offsets, words[:, scan.HEAD].copy())
    order = np.repeat(offsets[:-1], sizes) + positions
    encoded_relations = _extract_strings(data, words, scan.RELATION_START).dictionary_encode()
    relation_names = [name.lower() or "_" for name in encoded_relations.dictionary.to_pylist()]
    forest = build_dependency_forest(
        offsets, parents, positions, encoded_relations.indices.to_numpy()[order], relation_names
    )

    start_lines = sentences[:, scan.FIRST_LINE] + chunk.first_line
    end_lines = sentences[:, scan.END_LINE] + chunk.first_line - 1
    names = names.take(valid_indices)
    tree_metadata = MetadataColumns.from_columns(
        len(names),
        name=names,
        qualified_name=names,
        occurrence=occurrences[valid_indices],
        start_line=start_lines,
        end_line=end_lines,
        language=LANGUAGE,
        text=_wrap_strings(texts, text_offsets),
    )

    is_valid = (reachable_counts == sizes) & (sizes <= MAX_TREE_NODES)
    for tree_index in np.flatnonzero(~is_valid):
        if reachable_counts[tree_index] == sizes[tree_index]:
            rejects.append(ParseFailure(int(start_lines[tree_index]), TOO_MANY_NODES_REASON))
            continue
        node_range = slice(offsets[tree_index], offsets[tree_index + 1])
        unreachable_index = np.setdiff1d(
            np.arange(sizes[tree_index]), positions[node_range][: reachable_counts[tree_index]]
        )[0]
        word = words[node_range][unreachable_index]
        cause = f"the ancestors of word {word[scan.ID]} form a cycle"
        rejects.append(ParseFailure(chunk.first_line + int(word[scan.LINE]), cause))
    if not is_valid.all():
        kept_indices = np.flatnonzero(is_valid)
        forest = forest.take(kept_indices)
        tree_metadata = MetadataColumns(tree_metadata.table.take(kept_indices))
        order = order[np.repeat(is_valid, sizes)]
    annotations = comments.take(valid_indices[is_valid])
    for name, start_column in _START_COLUMNS.items():
        # A form `_` is an underscore, and any other `_` is an unspecified value.
        values = _extract_strings(data, words, start_column, order, is_nullable=name != "forms")
        if name == "subtypes":
            values = pc.ascii_lower(values)
        lists = pa.ListArray.from_arrays(forest.offsets, values, ANNOTATION_SCHEMA.field(name).type)
        annotations = annotations.append_column(name, lists)
    spans = spans.take(order, axis=0)
    result = ParseResult(forest, spans, tree_metadata, sorted(rejects), annotations=annotations)
    return result, words if is_valid.all() else words[np.repeat(is_valid, sizes)]


def _insert_artificial_roots(
    offsets: Int64Array, words: Int32Array, spans: Int32Array, text_lengths: Int64Array
) -> tuple[Int64Array, Int32Array, Int32Array]:
    """Add a root, which spans the whole text, to each sentence that has several roots."""
    new_offsets, heads, tree_indices = add_artificial_roots(offsets, words[:, scan.HEAD])
    words = np.insert(words, offsets[tree_indices], 0, axis=0)
    words[:, scan.HEAD] = heads
    root_spans = np.outer(text_lengths[tree_indices], [0, 1])
    return new_offsets, words, np.insert(spans, offsets[tree_indices], root_spans, axis=0)


def _extract_strings(
    data: ByteArray,
    ranges: Int32Array,
    start_column: int,
    rows: Int64Array | None = None,
    is_nullable: bool = False,
) -> pa.StringArray:
    """Return the strings of `scan.gather_fields`, by default for all rows of `ranges`."""
    rows = np.arange(len(ranges)) if rows is None else rows
    offsets, values, is_specified = scan.gather_fields(data, ranges, start_column, rows)
    validity = pa.py_buffer(np.packbits(is_specified, bitorder="little")) if is_nullable else None
    return pa.StringArray.from_buffers(
        len(rows), pa.py_buffer(offsets), pa.py_buffer(values), validity
    )


def _wrap_strings(data: ByteArray, offsets: Int64Array) -> pa.StringArray:
    buffers = pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)
    return pa.StringArray.from_buffers(len(offsets) - 1, *buffers)


def _get_line(chunk: Chunk, line_starts: Int64Array, line_index: int) -> str:
    return chunk.content[line_starts[line_index] : line_starts[line_index + 1] - 1].decode()


def _format_error(error_code: int, line: str, word_count: int, chunk: Chunk) -> str:
    fields = dict(
        zip(chunk.columns, (field.strip()[:40] for field in line.split("\t")), strict=False)
    )
    word_id = fields.get("ID")
    head = fields.get("HEAD")
    column_count = len(chunk.columns)
    match error_code:
        case scan.TOO_FEW_COLUMNS if len(line.split()) >= column_count:
            return "the columns are separated by spaces, and CoNLL-U needs tabs"
        case scan.TOO_FEW_COLUMNS:
            return f"the line has {len(fields)} of the {column_count} tab-separated columns"
        case scan.INVALID_ID:
            return f"{word_id!r} is not a valid word ID"
        case scan.ID_OUT_OF_ORDER if word_id == "1":
            return "word 1 follows another word; is a blank line missing?"
        case scan.ID_OUT_OF_ORDER:
            return f"word {word_id} is repeated or out of order"
        case scan.INVALID_HEAD if head == "_":
            return f"word {word_id} has no head (_), so the sentence has not been parsed"
        case scan.INVALID_HEAD:
            return f"word {word_id} has head {head!r}, which is not a valid word ID"
        case scan.MISSING_HEAD:
            return f"word {word_id} has head {head}, but the sentence has {word_count} words"
    return "the sentence has no words"


def format_conllu(forest: Forest, first_sentence_id: int) -> str:
    """Return the tree shapes as CoNLL-U without word forms, with IDs from `first_sentence_id`."""
    roots = np.repeat(forest.offsets[:-1], forest.tree_sizes)
    heads = np.empty(len(roots), np.int64)
    parent_ids = forest.positions[roots + forest.parents] + 1
    heads[roots + forest.positions] = np.where(forest.parents < 0, 0, parent_ids)
    words = zip((np.arange(len(roots)) - roots + 1).tolist(), heads.tolist(), strict=True)
    lines = list(map(_format_word_line, words))
    return "".join(
        f"# sent_id = {sentence_id}\n{''.join(lines[start:end])}\n"
        for sentence_id, (start, end) in enumerate(
            pairwise(forest.offsets.tolist()), first_sentence_id
        )
    )


@lru_cache(maxsize=1 << 16)
def _format_word_line(word: tuple[int, int]) -> str:
    word_id, head = word
    return f"{word_id}\t_\t_\t_\t_\t_\t{head}\t{'dep' if head else ROOT}\t_\t_\n"
