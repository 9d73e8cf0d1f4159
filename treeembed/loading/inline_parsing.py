"""Parsing of in-memory items. Parent arrays and CoNLL-U sentences are parsed many at a time."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from treeembed.common.errors import TreeembedError
from treeembed.loading.stages import INLINE_SOURCE
from treeembed.readers import code, formats, languages, records
from treeembed.readers.chunks import ParseResult, ReadOptions, TreeMetadata, Unit

_CONLLU_WORD_PATTERN = re.compile(r"^[0-9]+\t([^\t\n]*\t){6}.*", re.MULTILINE)
# Comments and then words, with no blank line.
_CONLLU_SENTENCE_PATTERN = re.compile(r"(?:#[^\r\n]*+\n)*+(?:[0-9][^\r\n]*+(?:\n|\Z))++\n*+")
# These comments also apply to the following sentences of a file.
_INHERITED_COMMENT_PATTERN = re.compile(r"^#\s*(?:newdoc|doc|global\.|meta::)", re.MULTILINE | re.I)
_SENTENCE_ID_PATTERN = re.compile(r"^# sent_id = [ \t]*\S", re.MULTILINE)
_SUFFIX_BY_TEXT_FORMAT = {"conllu": ".conllu", "brackets": ".mrg"}
_PARENTS_METADATA = TreeMetadata(INLINE_SOURCE, INLINE_SOURCE, 0, 1, 1, records.LANGUAGE, "")


class InlineItem(NamedTuple):
    """A normalized item, and its index in the caller's list."""

    row: int
    value: Any
    language: str | None


class ParsedItems(NamedTuple):
    """The trees of some items. `rows` has the `InlineItem.row` of each tree."""

    result: ParseResult
    rows: list[int]


_GroupParser = Callable[[Sequence[InlineItem]], ParseResult]


def require_known_language(name: str) -> None:
    if name.lower() not in _SUFFIX_BY_TEXT_FORMAT:
        languages.get_language(name)


def parse_inline_items(
    items: Iterable[InlineItem], unit: Unit | None, errors: dict[int, str]
) -> list[ParsedItems]:
    """Parse `items`, in any order.

    Args:
        items: Text, parent arrays, or dicts of parents and labels.
        unit: The unit of source code. With None, an item must be exactly one tree, with no reject.
        errors: Receives the cause of each failure, by `InlineItem.row`.
    """
    groups: dict[tuple[_GroupParser, int], list[InlineItem]] = defaultdict(list)
    single_items = []
    for item in items:
        if key := _get_group_key(item):
            groups[key].append(item)
        else:
            single_items.append(item)
    parts = []
    pending_groups = [(parse_group, group) for (parse_group, _), group in groups.items()]
    while pending_groups:
        parse_group, group = pending_groups.pop()
        if len(group) == 1:
            single_items += group
        elif result := _try_parse_group(parse_group, group):
            parts.append(ParsedItems(result, [item.row for item in group]))
        else:
            # Bisection isolates the invalid items.
            middle = len(group) // 2
            pending_groups += [(parse_group, group[middle:]), (parse_group, group[:middle])]
    for item in sorted(single_items, key=lambda item: item.row):
        try:
            result = _parse_single_item(item, unit)
            parts.append(ParsedItems(result, [item.row] * len(result.tree_metadata)))
        except TreeembedError as error:
            errors[item.row] = str(error)
    return parts


def _get_group_key(item: InlineItem) -> tuple[_GroupParser, int] | None:
    """Return a key that is equal for items that can be parsed together, or None."""
    value = item.value
    if not isinstance(value, str):
        return _parse_parent_arrays, isinstance(value, dict) and "labels" in value
    if (
        (item.language or "conllu").lower() == "conllu"
        and _CONLLU_SENTENCE_PATTERN.fullmatch(value)
        and not _INHERITED_COMMENT_PATTERN.search(value)
        and ("sent_id" not in value or _SENTENCE_ID_PATTERN.search(value))
        and (first_word := _CONLLU_WORD_PATTERN.search(value))
    ):
        # The column count determines the CoNLL dialect of a file.
        return _parse_sentences, first_word[0].count("\t")
    return None


def _try_parse_group(parse_group: _GroupParser, items: Sequence[InlineItem]) -> ParseResult | None:
    try:
        result = parse_group(items)
    except TreeembedError:
        return None
    return result if len(result.tree_metadata) == len(items) and not result.rejects else None


def _parse_parent_arrays(items: Sequence[InlineItem]) -> ParseResult:
    values = [
        item.value if isinstance(item.value, dict) else {"parents": item.value} for item in items
    ]
    return records.parse_parents(
        [(value["parents"], value.get("labels"), _PARENTS_METADATA) for value in values]
    )


def _parse_sentences(items: Sequence[InlineItem]) -> ParseResult:
    """Parse one sentence per item, with the name and lines that it has in a file of its own."""
    texts = [item.value.rstrip("\n") + "\n\n" for item in items]
    result = _parse_file_text("".join(texts), ".conllu")
    line_offset = 0
    for index, (tree, text) in enumerate(zip(result.tree_metadata, texts, strict=False)):
        if "sent_id" not in text:
            tree = tree._replace(name="1", qualified_name="1")
        result.tree_metadata[index] = tree._replace(
            occurrence=0,
            start_line=tree.start_line - line_offset,
            end_line=tree.end_line - line_offset,
        )
        line_offset += text.count("\n")
    return result


def _parse_single_item(item: InlineItem, unit: Unit | None) -> ParseResult:
    if not isinstance(item.value, str):
        return _parse_parent_arrays([item])
    result = _parse_text(item.value, item.language, unit)
    if unit and not result.tree_metadata and not result.rejects:
        result = _parse_text(item.value, item.language, None)
    if not result.tree_metadata or (result.rejects and not unit):
        details = "".join(f": line {line}: {cause}" for line, cause in result.rejects[:1])
        raise TreeembedError(f"the text has no usable tree{details}")
    if len(result.tree_metadata) > 1 and not unit:
        raise TreeembedError(f"the text holds {len(result.tree_metadata)} trees; pass one per item")
    return result


def _parse_text(text: str, language: str | None, unit: Unit | None) -> ParseResult:
    if not language and not _CONLLU_WORD_PATTERN.search(text):
        raise TreeembedError("the text is not CoNLL-U, so it needs a language, such as python")
    if suffix := _SUFFIX_BY_TEXT_FORMAT.get((language or "conllu").lower()):
        return _parse_file_text(text, suffix)
    return code.parse_snippet(text, languages.get_language(language or ""), unit)


def _parse_file_text(text: str, suffix: str) -> ParseResult:
    path = f"text{suffix}"
    options = ReadOptions()
    stream = io.BytesIO(text.encode(errors="replace"))
    chunks = formats.split_into_chunks(stream, path, options, is_named=True)
    return ParseResult.concat([formats.parse_chunk(chunk, path, options) for chunk in chunks])
