"""Functions that a C, C++ or Rust macro defines, which the grammars do not parse as functions."""

import re
from collections.abc import Callable, Iterator
from itertools import takewhile

from tree_sitter import Node, Range

_STRING = rb'"(?:[^"\\\n]|\\.){0,400}+"'
_ARGUMENTS = rb'(?:[^(){};"]|%s|\((?:[^(){};"]|%s){0,200}+\)){1,400}+' % (_STRING, _STRING)
# Criterion's `Test` and `Theory` are the only common test macros that are not in uppercase.
_HEADER = rb"(?:static )?([A-Z][A-Z0-9_]{2,80}+|Test|Theory) ?\((%s)\)\s{0,200}+\{" % _ARGUMENTS
_MACRO_HEADER = re.compile(_HEADER)
_MACRO_HEADER_LINE = re.compile(rb"\n([ \t]*+)" + _HEADER)
# An indented macro with a block is usually a loop or a section inside a function.
_TITLED_MACRO = re.compile(rb"TEST_CASE|SCENARIO")
_SUITE_MACRO = b"TEST_SUITE"
_CLASS_MACRO = b"TEST_CLASS"
_METHOD_MACRO = b"TEST_METHOD("
_TITLE = re.compile(_STRING)
_PARAMETER_DECLARATION = re.compile(rb"\w[\s*&]+\w")
_IDENTIFIER = re.compile(rb"(?!(?:void|int|char|long|unsigned)$)\w+")
_NON_NEWLINE = re.compile(rb"[^\n]")
_MAX_NAME_ARGUMENTS = 2
_RUST_FUNCTION = re.compile(rb"fn\s+[\w$\x80-\xff]")
_RUST_QUALIFIERS = frozenset({"pub", "const", "async", "unsafe", "default"})
_MAX_TOKEN_TREE_DEPTH = 8


def mask_macro_arguments(source: bytes, language_name: str) -> bytes:
    """Rewrite each `TEST(a, b) {` in C and `TEST_CASE("a") {` in C++ as `TEST(_   ) {`.

    Both grammars parse that as a function definition. Offsets and lines are preserved.
    """

    def mask_header(match: re.Match[bytes]) -> bytes:
        indentation, macro, arguments = match.groups()
        start, end = (offset - match.start() for offset in match.span(3))
        header = match[0]
        if macro == _CLASS_MACRO and language_name == "cpp":
            keyword = b"struct".ljust(start - 1 - len(indentation))
            return b"\n%s%s%s %s" % (indentation, keyword, arguments, header[end + 1 :])
        if macro == _SUITE_MACRO and language_name == "cpp":
            # A doctest suite contains declarations, like a linkage specification.
            replacement = b'extern "C"'
            start = 1 + len(indentation)
            end += 1
        elif (indentation and not _TITLED_MACRO.search(macro)) or not needs_mask(macro, arguments):
            return header
        else:
            replacement = b"_"
        blank = _NON_NEWLINE.sub(b" ", header[start:end]).replace(
            b" " * len(replacement), replacement, 1
        )
        return header[:start] + blank + header[end:]

    def needs_mask(macro: bytes, arguments: bytes) -> bool:
        if _PARAMETER_DECLARATION.search(_TITLE.sub(b"", arguments)):
            return bool(_TITLED_MACRO.search(macro))
        return b'"' in arguments or (language_name == "c" and b"," in arguments)

    return _MACRO_HEADER_LINE.sub(mask_header, b"\n" + source)[1:]


def find_macro_function_name(source: bytes, start: int, is_member: bool) -> str | None:
    """Return the title or the leading arguments of the macro header at offset `start`, if any.

    The header of a class member, if `is_member`, is usually that of a constructor instead.
    """
    match = _MACRO_HEADER.match(source, start)
    if match is None or (is_member and not source.startswith(_METHOD_MACRO, start)):
        return None
    macro, arguments = match.groups()
    title = _TITLE.search(arguments)
    if title and (_TITLED_MACRO.search(macro) or not arguments[: title.start()].strip()):
        return title[0][1:-1].decode(errors="ignore")
    leading_arguments = map(bytes.strip, arguments.split(b",")[:_MAX_NAME_ARGUMENTS])
    return b".".join(takewhile(_IDENTIFIER.fullmatch, leading_arguments)).decode() or None


def parse_rust_items(
    token_tree: Node, parse_range: Callable[[Range], Node], depth: int = 0
) -> Iterator[Node]:
    """Yield the items in the `token_tree` of a macro call or rule, if it has a function.

    If the tokens are not a valid list of items, yield only the functions among them.
    """
    is_nested = token_tree.type in ("token_tree", "token_repetition")
    if not (is_nested and depth <= _MAX_TOKEN_TREE_DEPTH):
        return
    if not _RUST_FUNCTION.search(token_tree.text or b""):
        return
    tokens = token_tree.children
    if token_tree.type == "token_tree":
        root = parse_range(_get_range(tokens[1], tokens[-2]))
        if not root.has_error:
            yield from root.named_children
            return
    first_index = None
    for index, token in enumerate(tokens):
        if _is_function_keyword(tokens, index):
            first_index = index
            while tokens[first_index - 1].type in _RUST_QUALIFIERS:
                first_index -= 1
        elif token.type == ";":
            first_index = None
        elif first_index is None:
            yield from parse_rust_items(token, parse_range, depth + 1)
        elif token.type == "token_tree" and token.children[0].type == "{":
            function_range = _get_range(tokens[first_index], token)
            first_index = None
            for item in parse_range(function_range).named_children:
                if item.type == "function_item" and item.end_byte == token.end_byte:
                    yield item


def _get_range(first: Node, last: Node) -> Range:
    return Range(first.start_point, last.end_point, first.start_byte, last.end_byte)


def _is_function_keyword(tokens: list[Node], index: int) -> bool:
    """Return True for the `fn` of a definition, but not of the type `fn(u8)`."""
    return tokens[index].type == "fn" and any(
        token.type in ("identifier", "metavariable") for token in tokens[index + 1 : index + 2]
    )
