"""Reader for the scripts of Vue and Svelte single-file components."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO, NamedTuple

from treeembed.readers import code
from treeembed.readers.chunks import (
    CODE_COST_FACTOR,
    Chunk,
    ParseResult,
    ReadOptions,
    get_suffix,
)
from treeembed.readers.decoding import read_source_text
from treeembed.readers.languages import LANGUAGES_BY_NAME, Language

SUFFIXES = (".vue", ".svelte")
# The values of `lang`. Each grammar in this list is preferred to those that precede it.
_SCRIPT_LANGUAGES = ("js", "javascript", "jsx", "ts", "typescript", "tsx")
GRAMMARS = tuple(sorted({LANGUAGES_BY_NAME[name].module_name for name in _SCRIPT_LANGUAGES}))
_VOID_ELEMENTS = frozenset(
    b"area base br col embed hr img input link meta param source track wbr".split()
)
_RAW_TEXT_ELEMENTS = frozenset({b"script", b"style", b"textarea"})
# Each pattern consumes an unterminated construct to the end of the file, so the scan is linear.
_COMMENT_OR_TAG = rb"<!--.*?(?:-->|\Z)|<(?P<slash>/?)(?P<name>[A-Za-z][^\s/>]*)"
_VUE_TOKEN = re.compile(_COMMENT_OR_TAG + rb"|\{\{.*?(?:\}\}|\Z)", re.DOTALL)
_SVELTE_TOKEN = re.compile(_COMMENT_OR_TAG + rb"|\{", re.DOTALL)
_TAG_TOKEN = re.compile(rb"""=\s*(?:"[^"]*"?|'[^']*'?)|[{>]""")
_EXPRESSION_TOKEN = re.compile(
    rb"""[{}]|\\.|"(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?|`(?:\\.|[^`\\])*+`?"""
    rb"|//[^\n]*|/\*.*?(?:\*/|\Z)",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(rb"""([^\s=]+)(?:\s*=\s*("[^"]*"|'[^']*'|\S+))?""")


class _Script(NamedTuple):
    """A top-level script element: its `lang`, and the byte offsets of its content."""

    language_name: str
    start: int
    end: int


def split_into_chunks(stream: IO[bytes], path: str, options: ReadOptions) -> Iterator[Chunk]:
    content = read_source_text(stream, code.MAX_FILE_CHARACTERS).encode()
    unsupported_count = sum(
        script.language_name not in _SCRIPT_LANGUAGES for script in _iter_scripts(content, path)
    )
    skipped = {"scripts in other languages": unsupported_count} if unsupported_count else {}
    yield Chunk(CODE_COST_FACTOR * len(content), content, skipped=skipped)


def parse_chunk(chunk: Chunk, path: str, options: ReadOptions) -> ParseResult:
    source, language = extract_source(chunk.content, path)
    return code.parse_source(source, language, options.unit or "function", PurePosixPath(path).name)


def extract_source(content: bytes, path: str) -> tuple[bytes, Language]:
    """Return the scripts of `content`, each on its original lines, and their language."""
    parts: list[bytes] = []
    language_index = 0
    previous_end = 0
    for language_name, start, end in _iter_scripts(content, path):
        if language_name in _SCRIPT_LANGUAGES:
            language_index = max(language_index, _SCRIPT_LANGUAGES.index(language_name))
            line_breaks = b"\n" * content.count(b"\n", previous_end, start)
            parts += [line_breaks or (b";" if parts else b""), content[start:end]]
            previous_end = end
    return b"".join(parts), LANGUAGES_BY_NAME[_SCRIPT_LANGUAGES[language_index]]


def _iter_scripts(content: bytes, path: str) -> Iterator[_Script]:
    """Yield the script elements that are not inside a comment, an expression or an element."""
    is_vue = get_suffix(path) == ".vue"
    token_pattern = _VUE_TOKEN if is_vue else _SVELTE_TOKEN
    open_elements: list[bytes] = []
    open_counts: Counter[bytes] = Counter()
    offset = 0
    while token := token_pattern.search(content, offset):
        offset = _skip_expression(content, token.end()) if token[0] == b"{" else token.end()
        if not (name := token["name"]):
            continue
        offset = _skip_attributes(content, offset, has_expressions=not is_vue)
        if token["slash"]:
            # An end tag also closes the elements whose end tags are omitted, such as `li`.
            while open_counts[name]:
                open_counts[closed_name := open_elements.pop()] -= 1
                if closed_name == name:
                    break
            continue
        if content.endswith(b"/>", 0, offset) or (
            name in _VOID_ELEMENTS and (open_elements or not is_vue)
        ):
            continue
        is_top_level = not open_elements
        language_name = _parse_language(content[token.end() : offset - 1]) if is_top_level else ""
        is_html_template = name == b"template" and language_name in ("", "html")
        if name in _RAW_TEXT_ELEMENTS or (is_vue and is_top_level and not is_html_template):
            end_tag = re.compile(rb"</%s\s*>|\Z" % re.escape(name), re.I).search(content, offset)
            assert end_tag
            if name == b"script" and is_top_level:
                yield _Script(language_name or "js", offset, end_tag.start())
            offset = end_tag.end()
        else:
            open_elements.append(name)
            open_counts[name] += 1


def _parse_language(attribute_text: bytes) -> str:
    """Return the value of `lang`, or else the subtype of a `type` such as `text/typescript`."""
    values = {name: value.strip(b"\"'") for name, value in _ATTRIBUTE.findall(attribute_text)}
    subtype = values.get(b"type", b"").partition(b"/")[2].replace(b"babel", b"js")
    return (values.get(b"lang") or subtype).decode().lower()


def _skip_attributes(content: bytes, offset: int, has_expressions: bool) -> int:
    """Return the offset after the `>` of the tag whose attributes start at `offset`."""
    while token := _TAG_TOKEN.search(content, offset):
        offset = token.end()
        if token[0] == b">":
            return offset
        if token[0] == b"{" and has_expressions:
            offset = _skip_expression(content, offset)
    return len(content)


def _skip_expression(content: bytes, offset: int) -> int:
    """Return the offset after the `}` that closes the Svelte expression starting at `offset`."""
    depth = 1
    for token in _EXPRESSION_TOKEN.finditer(content, offset):
        depth += (token[0] == b"{") - (token[0] == b"}")
        if not depth:
            return token.end()
    return len(content)
