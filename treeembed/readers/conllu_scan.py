"""Numba-compiled scanners for CoNLL-U bytes. The last line must be blank."""

import numpy as np
from numba import njit, uint64

from treeembed import trees  # noqa: F401 (installs the fallback for numba's cache directory)
from treeembed.common.arrays import BoolArray, ByteArray, Int32Array, Int64Array

# Columns of the sentence array. Line indices start at 0, and each pair is a half-open range.
FIRST_LINE = 0
END_LINE = 1
NAME_START = 2
NAME_END = 3
TEXT_START = 4
TEXT_END = 5
_SENTENCE_COLUMN_COUNT = 6

# Columns of the comment array. A comment is detached if a blank line follows its block.
SENTENCE_INDEX = 0
IS_DETACHED = 1
KEY_START = 2
KEY_END = 3
VALUE_START = 4
VALUE_END = 5
_COMMENT_COLUMN_COUNT = 6

# Columns of the word array. The token is the word's form, or that of its multiword token.
ID = 0
HEAD = 1
LINE = 2
RELATION_START = 3
RELATION_END = 4
TOKEN_START = 5
TOKEN_END = 6
SPACE_AFTER = 7
FORM_START = 8
FORM_END = 9
SUBTYPE_START = 10
SUBTYPE_END = 11
LEMMA_START = 12
LEMMA_END = 13
UPOS_START = 14
UPOS_END = 15
FEATURES_START = 16
FEATURES_END = 17
_WORD_COLUMN_COUNT = 18
# The order of the column indices in the `layout` of `scan_words`.
SCANNED_COLUMNS = ("ID", "FORM", "HEAD", "DEPREL", "MISC", "LEMMA", "UPOS", "FEATS")
_FIRST_OPTIONAL_LAYOUT_INDEX = 5

# Columns of the status array, which has one row per sentence.
ERROR_CODE = 0
ERROR_LINE = 1
WORD_COUNT = 2
ROOT_COUNT = 3
_STATUS_COLUMN_COUNT = 4

# Error codes. A valid sentence has the code 0.
TOO_FEW_COLUMNS = 1
INVALID_ID = 2
ID_OUT_OF_ORDER = 3
INVALID_HEAD = 4
MISSING_HEAD = 5
NO_WORDS = 6

_TAB = ord("\t")
_SPACE = ord(" ")
_HASH = ord("#")
_DASH = ord("-")
_DOT = ord(".")
_ZERO = ord("0")
_COLON = ord(":")
_EQUALS = ord("=")
_UNDERSCORE = ord("_")
_SENT_ID_KEY = np.frombuffer(b"sent_id", np.uint8)
_TEXT_KEY = np.frombuffer(b"text", np.uint8)
_MARKER_PREFIX = np.frombuffer(b"new", np.uint8)
_MARKER_LENGTH = len("newdoc")
_NO_SPACE_AFTER = np.frombuffer(b"SpaceAfter=No", np.uint8)
_MIN_COLUMN_CAPACITY = 64
_TOKEN_SEARCH_BYTES = 64
_COPY_BYTES = 8


def find_line_starts(data: ByteArray) -> Int64Array:
    """Return the start offset of each line, followed by the length of `data`."""
    return np.append(0, np.flatnonzero(data == ord("\n")) + 1)


@njit(inline="always")
def _trim_range(data: ByteArray, start: int, end: int) -> tuple[int, int]:
    while start < end and data[start] <= _SPACE:
        start += 1
    while end > start and data[end - 1] <= _SPACE:
        end -= 1
    return start, end


@njit(inline="always")
def _find_bytes(
    data: ByteArray, start: int, end: int, needle: ByteArray, needle_start: int, needle_end: int
) -> int:
    """Return the offset of `needle[needle_start:needle_end]` in `data[start:end]`, or -1."""
    for offset in range(start, end - (needle_end - needle_start) + 1):
        match_length = 0
        while (
            needle_start + match_length < needle_end
            and data[offset + match_length] == needle[needle_start + match_length]
        ):
            match_length += 1
        if needle_start + match_length == needle_end:
            return offset
    return -1


@njit(inline="always")
def _starts_with(data: ByteArray, start: int, end: int, prefix: ByteArray) -> bool:
    return _find_bytes(data, start, min(end, start + len(prefix)), prefix, 0, len(prefix)) >= 0


@njit(inline="always")
def _split_comment(data: ByteArray, start: int, end: int) -> tuple[int, int, int, int]:
    """Return the byte ranges of the key and the value in `# key = value`.

    Without `=`, the text is the value, unless it is a marker such as `newdoc` or `newpar`.
    """
    start, end = _trim_range(data, start + 1, end)
    separator = start
    while separator < end and data[separator] != _EQUALS:
        separator += 1
    if separator < end:
        return _trim_range(data, start, separator) + _trim_range(data, separator + 1, end)
    if end - start == _MARKER_LENGTH and _starts_with(data, start, end, _MARKER_PREFIX):
        return start, end, end, end
    return start, start, start, end


@njit(inline="always")
def _parse_integer(data: ByteArray, start: int, end: int) -> tuple[int, int]:
    """Parse up to nine digits at `start`, and return their value and end offset."""
    value = 0
    offset = start
    while offset < min(end, start + 9) and _ZERO <= data[offset] <= _ZERO + 9:
        value = 10 * value + data[offset] - _ZERO
        offset += 1
    return value, offset


@njit(cache=True, nogil=True)
def find_sentences(data: ByteArray, line_starts: Int64Array) -> tuple[Int64Array, Int32Array, bool]:
    """Find the sentences: blocks of non-blank lines that contain more than comments.

    Return one row per sentence, one row per comment other than `sent_id` and `text`, and whether
    the second field of a word line starts with white space.
    """
    sentences = np.zeros((len(line_starts) // 2 + 1, _SENTENCE_COLUMN_COUNT), np.int64)
    comments = np.empty((len(line_starts), _COMMENT_COLUMN_COUNT), np.int32)
    sentence_count = comment_count = block_first_comment = attached_comment_count = 0
    has_words = has_white_space_form = False
    for line_index in range(len(line_starts) - 1):
        start, end = _trim_range(data, line_starts[line_index], line_starts[line_index + 1])
        if start == end:
            comments[block_first_comment:comment_count, IS_DETACHED] = not has_words
            block_first_comment = comment_count
            if has_words:
                sentence_count += 1
                attached_comment_count = comment_count
            has_words = False
            sentences[sentence_count] = 0
            sentences[sentence_count, FIRST_LINE] = line_index + 1
            continue
        sentences[sentence_count, END_LINE] = line_index + 1
        if data[start] != _HASH:
            has_words = True
            id_end = _parse_integer(data, start, end)[1]
            has_white_space_form |= data[id_end] == _TAB and data[id_end + 1] <= _SPACE
            continue
        key_start, key_end, value_start, value_end = _split_comment(data, start, end)
        key_length = key_end - key_start
        if key_length == len(_SENT_ID_KEY) and _starts_with(data, key_start, key_end, _SENT_ID_KEY):
            if value_start < value_end:
                sentences[sentence_count, NAME_START] = value_start
                sentences[sentence_count, NAME_END] = value_end
        elif key_length == len(_TEXT_KEY) and _starts_with(data, key_start, key_end, _TEXT_KEY):
            if value_start < value_end:
                sentences[sentence_count, TEXT_START] = value_start
                sentences[sentence_count, TEXT_END] = value_end
        elif key_length or value_start < value_end:
            comments[comment_count, SENTENCE_INDEX] = sentence_count
            comments[comment_count, KEY_START] = key_start
            comments[comment_count, KEY_END] = key_end
            comments[comment_count, VALUE_START] = value_start
            comments[comment_count, VALUE_END] = value_end
            comment_count += 1
    comments = comments[:attached_comment_count]
    return sentences[:sentence_count].copy(), comments, has_white_space_form


@njit(cache=True, nogil=True)
def gather_fields(
    data: ByteArray, ranges: Int32Array, start_column: int, rows: Int64Array
) -> tuple[Int32Array, ByteArray, BoolArray]:
    """Concatenate the bytes of a pair of columns of `ranges`, in the order of `rows`.

    Return their offsets, the bytes, and a mask of the fields that are neither empty nor `_`.
    """
    offsets = np.zeros(len(rows) + 1, np.int32)
    is_specified = np.empty(len(rows), np.bool_)
    starts = np.empty(len(rows), np.uint32)
    for index in range(len(rows)):
        row = uint64(rows[index])
        starts[index] = ranges[row, uint64(start_column)]
        length = ranges[row, uint64(start_column + 1)] - starts[index]
        offsets[index + 1] = offsets[index] + length
        is_specified[index] = length > (data[starts[index]] == _UNDERSCORE)
    values = np.empty(offsets[-1] + _COPY_BYTES, np.uint8)
    for index in range(len(rows)):
        source, target = uint64(starts[index]), uint64(offsets[index])
        length = offsets[index + 1] - offsets[index]
        # A copy of constant length needs no branch. The next field overwrites the excess.
        if length <= _COPY_BYTES and source + _COPY_BYTES <= len(data):
            for offset in range(uint64(_COPY_BYTES)):
                values[target + offset] = data[source + offset]
        else:
            for offset in range(uint64(length)):
                values[target + offset] = data[source + offset]
    return offsets, values[: offsets[-1]], is_specified


@njit(cache=True, nogil=True)
def scan_words(
    data: ByteArray, line_starts: Int64Array, sentences: Int64Array, layout: Int64Array
) -> tuple[Int32Array, Int64Array]:
    """Return one row per word of the valid sentences, and one status row per sentence.

    `layout` contains the index of each of `SCANNED_COLUMNS`, with -1 for an absent column, followed
    by the column count. The returned `HEAD` of a word is the index of its parent in the sentence,
    or -1.
    """
    id_column, form_column, head_column, relation_column, misc_column = layout[:5]
    optional_columns = layout[_FIRST_OPTIONAL_LAYOUT_INDEX:-1]
    column_count = layout[-1]
    min_field_count = max(id_column, form_column, head_column, relation_column) + 1
    words = np.zeros((len(line_starts), _WORD_COLUMN_COUNT), np.int32)
    statuses = np.zeros((len(sentences), _STATUS_COLUMN_COUNT), np.int64)
    tabs = np.zeros(max(column_count, _MIN_COLUMN_CAPACITY) + 2, np.int64)
    word_count = 0
    for sentence in range(len(sentences)):
        first_word = word_count
        error_code = line_index = 0
        expected_field_count = min_field_count
        multiword_last_id = token_start = token_end = space_after = 0
        for line_index in range(sentences[sentence, FIRST_LINE], sentences[sentence, END_LINE]):
            start = line_starts[line_index]
            end = line_starts[line_index + 1] - 1
            if data[_trim_range(data, start, end)[0]] == _HASH:
                continue
            # Field i lies between tabs[i] and tabs[i + 1].
            tab_index = uint64(1)
            max_tab_index = uint64(len(tabs) - 1)
            tabs[0] = start - 1
            for offset in range(uint64(start), uint64(end)):
                tabs[min(tab_index, max_tab_index)] = offset
                tab_index += uint64(data[offset] == _TAB)
            field_count = np.int64(min(tab_index, max_tab_index))
            tabs[field_count] = end
            if field_count <= max(id_column, form_column):
                error_code = TOO_FEW_COLUMNS
                break
            field_start, field_end = _trim_range(data, tabs[id_column] + 1, tabs[id_column + 1])
            word_id, scan_end = _parse_integer(data, field_start, field_end)
            is_range = field_start < scan_end < field_end and data[scan_end] == _DASH
            if field_start < scan_end < field_end and data[scan_end] == _DOT:
                continue
            if not is_range and field_count < expected_field_count:
                error_code = TOO_FEW_COLUMNS
                break
            if not is_range and (scan_end < field_end or word_id == 0):
                error_code = INVALID_ID
                break
            if is_range or word_id > multiword_last_id:
                if form_column >= 0:
                    token_start = tabs[form_column] + 1
                    token_end = tabs[form_column + 1]
                space_after = 1
                if 0 <= misc_column < field_count:
                    misc_start = tabs[misc_column] + 1
                    misc_end = tabs[misc_column + 1]
                    match_start = _find_bytes(
                        data, misc_start, misc_end, _NO_SPACE_AFTER, 0, len(_NO_SPACE_AFTER)
                    )
                    space_after = match_start < 0
            if is_range:
                multiword_last_id = _parse_integer(data, scan_end + 1, field_end)[0]
                continue
            # A line with fewer fields than the previous one is truncated.
            expected_field_count = min(field_count, column_count)
            if word_count > first_word and word_id <= words[word_count - 1, ID]:
                error_code = ID_OUT_OF_ORDER
                break
            field_start, field_end = _trim_range(data, tabs[head_column] + 1, tabs[head_column + 1])
            head, scan_end = _parse_integer(data, field_start, field_end)
            if field_start == field_end or scan_end < field_end:
                error_code = INVALID_HEAD
                break
            field_start = field_end = 0
            if relation_column >= 0:
                field_start, scan_end = _trim_range(
                    data, tabs[relation_column] + 1, tabs[relation_column + 1]
                )
                field_end = field_start
                while field_end < scan_end and data[field_end] != _COLON:
                    field_end += 1
                words[word_count, SUBTYPE_START] = min(field_end + 1, scan_end)
                words[word_count, SUBTYPE_END] = scan_end
            words[word_count, ID] = word_id
            words[word_count, HEAD] = head
            words[word_count, LINE] = line_index
            words[word_count, RELATION_START] = field_start
            words[word_count, RELATION_END] = field_end
            words[word_count, TOKEN_START] = token_start
            words[word_count, TOKEN_END] = token_end
            words[word_count, SPACE_AFTER] = space_after
            if form_column >= 0:
                words[word_count, FORM_START] = tabs[form_column] + 1
                words[word_count, FORM_END] = tabs[form_column + 1]
            for index in range(len(optional_columns)):
                column = optional_columns[index]
                field_start = field_end = 0
                if 0 <= column < field_count:
                    field_start, field_end = _trim_range(data, tabs[column] + 1, tabs[column + 1])
                words[word_count, LEMMA_START + 2 * index] = field_start
                words[word_count, LEMMA_END + 2 * index] = field_end
            word_count += 1
        if not error_code and word_count == first_word:
            error_code = NO_WORDS
        for word_index in range(first_word, first_word if error_code else word_count):
            head = words[word_index, HEAD]
            head_index = first_word + head - 1
            if head > 0 and (head_index >= word_count or words[head_index, ID] != head):
                head_index = first_word + np.searchsorted(words[first_word:word_count, ID], head)
                if head_index == word_count or words[head_index, ID] != head:
                    error_code = MISSING_HEAD
                    line_index = words[word_index, LINE]
                    break
            words[word_index, HEAD] = head_index - first_word
            statuses[sentence, ROOT_COUNT] += head == 0
        statuses[sentence, ERROR_CODE] = error_code
        statuses[sentence, ERROR_LINE] = line_index
        statuses[sentence, WORD_COUNT] = word_count - first_word
        if error_code:
            word_count = first_word
    return words[:word_count], statuses


@njit(cache=True, nogil=True)
def compute_word_spans(
    data: ByteArray, sentences: Int64Array, offsets: Int64Array, words: Int32Array
) -> tuple[ByteArray, Int64Array, Int32Array]:
    """Return the concatenated sentence texts, their offsets, and each word's span in its text.

    The text is the `# text` comment if present, and otherwise the joined tokens. A token that does
    not occur in the text gets an empty span.
    """
    texts = np.empty(len(data), np.uint8)
    text_offsets = np.zeros(len(offsets), np.int64)
    spans = np.zeros((len(words), 2), np.int32)
    end = 0
    for sentence in range(len(sentences)):
        start = cursor = end
        for offset in range(sentences[sentence, TEXT_START], sentences[sentence, TEXT_END]):
            texts[end] = data[offset]
            end += 1
        has_text_comment = end > start
        for word_index in range(offsets[sentence], offsets[sentence + 1]):
            token_start = words[word_index, TOKEN_START]
            token_end = words[word_index, TOKEN_END]
            is_first_word = word_index == offsets[sentence]
            if not is_first_word and token_start == words[word_index - 1, TOKEN_START]:
                spans[word_index, 0] = spans[word_index - 1, 0]
                spans[word_index, 1] = spans[word_index - 1, 1]
                continue
            if not has_text_comment:
                if not is_first_word and words[word_index - 1, SPACE_AFTER]:
                    texts[end] = _SPACE
                    end += 1
                for offset in range(token_start, token_end):
                    texts[end] = data[offset]
                    end += 1
            search_end = min(end, cursor + token_end - token_start + _TOKEN_SEARCH_BYTES)
            match_start = _find_bytes(texts, cursor, search_end, data, token_start, token_end)
            spans[word_index, 0] = max(match_start, cursor) - start
            cursor = match_start + token_end - token_start if match_start >= 0 else cursor
            spans[word_index, 1] = cursor - start
        text_offsets[sentence + 1] = end
    return texts[:end], text_offsets, spans
