"""Edits that remove Flow's type syntax, so that the JavaScript grammar can parse the rest."""

import math
import re
from dataclasses import dataclass

from treeembed.readers.edits import Edit, blank_range

_WORD = rb"[\w$\x80-\xff]+"
_STRING = rb""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_COMMENT = rb"//[^\n]*|/\*.*?(?:\*/|\Z)"
_TOKEN = re.compile(
    rb"(?:\s+|%s)*+(%s|%s|=>|\.\.\.|\?\?|\?\.(?!\d)|\+\+|--|<[<=]|\S|\Z)"
    % (_COMMENT, _WORD, _STRING),
    re.DOTALL,
)
_IS_WORD = re.compile(_WORD).fullmatch
_REGEX_REST = re.compile(rb"(?:[^/\\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*+\])*+/")
# The next token that ends each kind of text.
_TEXT_END = {
    "template": re.compile(rb"(?:[^`\\$]|\\.|\$(?!\{))*+(`|\$\{|.?\Z)", re.DOTALL),
    "tag": re.compile(
        rb"""(?:%s|"[^"]*"|'[^']*'|/(?!>)|[^{>/])*+(\{|/?>|\Z)""" % _COMMENT, re.DOTALL
    ),
    "children": re.compile(rb"[^{<]*+(\{|</[^>]*>|<|\Z)"),
}
_DECLARATION = re.compile(
    rb"(?:export\s+)?(?:(?P<alias>(?:opaque\s+)?type\s+[\w$]+\s*(?=[<=:]))"
    rb"|(?P<block>(?:declare\s+(?:export\s+)?(?:default\s+)?"
    rb"(?:class|module(?!\.)|namespace|interface|enum)"
    rb"|(?:default\s+)?(?:interface|enum))[ \t]+(?=[\w$'\"]))"
    rb"|(?P<statement>declare[ \t]+(?=[\w+-])))"
    rb"|(?:import|export)\s+type(?:of)?\s*(?:\{[^}]*\}(?:\s*from\s*(?:%s))?"
    rb"|(?!from\s*['\"])[\w$*][^;'\"]*(?:%s))" % (_STRING, _STRING)
)
_SPECIFIER_PREFIX = re.compile(rb"(?:import(?: [\w$]+,)?|export) *\Z")
_COMPONENT = re.compile(rb"(?:component +(?=[A-Z])|hook +use[\w$])(?=[\w$]+ *[(<])")
_DECLARATION_KEYWORDS = frozenset(b"export import type opaque declare interface enum".split())
_OPERATOR_KEYWORDS = frozenset(
    b"return yield await async case default else in of typeof void do throw".split()
)
_TYPE_PREFIXES = frozenset(
    b"? | & - typeof keyof readonly renders interface infer implies asserts".split()
)
_OPENING = (b"(", b"[", b"{")
_CLOSING = (b")", b"]", b"}")
_MAX_TYPE_ARGUMENT_BYTES = 4000


@dataclass
class _Frame:
    """An open bracket, template or JSX element.

    Attributes:
        kind: The bracket, "class" for a class body, "specifiers" in an import or export, or
            a key of `_TEXT_END`.
        follows_name: Whether a parenthesis may hold the parameters of a function or a method.
        colon_count: The number of `?` and `case` tokens whose colon is still to come.
        is_class_pending: Whether the next brace opens a class body.
        is_binding: Whether the position is between `const`, `let` or `var` and its initializer.
    """

    kind: str
    follows_name: bool = False
    colon_count: int = 0
    is_class_pending: bool = False
    is_binding: bool = False


def list_flow_edits(source: bytes) -> list[Edit]:
    """Return the edits that turn Flow into JavaScript. Plain JavaScript needs none."""
    return _Scanner(source).scan_source()


class _Scanner:
    def __init__(self, source: bytes) -> None:
        self._source = source
        self._offset = 0
        self._previous = b";"
        self._frames = [_Frame("{")]
        self._closed_frame = self._frames[0]
        self._edits: list[Edit] = []

    def scan_source(self) -> list[Edit]:
        while self._offset < len(self._source):
            if self._frames[-1].kind in _TEXT_END:
                self._scan_text()
            else:
                token, start, self._offset = self._read_token(self._offset)
                if (end := self._find_type_syntax_end(token, start)) is not None:
                    self._edits.append(blank_range(self._source, start, end))
                    self._offset = end
                else:
                    self._scan_token(token, start)
        return self._edits

    def _read_token(self, offset: int) -> tuple[bytes, int, int]:
        match = _TOKEN.match(self._source, offset)
        return (match[1], *match.span(1)) if match else (b"", offset, len(self._source))

    def _is_after_operand(self) -> bool:
        previous = self._previous
        is_word = bool(_IS_WORD(previous)) and previous not in _OPERATOR_KEYWORDS
        return is_word or previous in (b")", b"]", b"}", b"++", b"--") or previous[:1] in b"\"'`"

    def _scan_text(self) -> None:
        frames = self._frames
        match = _TEXT_END[frames[-1].kind].match(self._source, self._offset)
        token, self._offset = (match[1], match.end()) if match else (b"", len(self._source))
        self._previous = b"`"
        if token.endswith(b"{"):
            frames.append(_Frame("{"))
            self._previous = b"{"
        elif token == b"<":
            frames.append(_Frame("tag"))
        elif token == b">":
            frames[-1].kind = "children"
        else:
            frames.pop()

    def _scan_token(self, token: bytes, start: int) -> None:
        frame = self._frames[-1]
        if token == b"{" and frame.is_class_pending:
            frame.is_class_pending = False
            self._frames.append(_Frame("class"))
        elif token == b"{" and _SPECIFIER_PREFIX.search(self._source, max(start - 80, 0), start):
            self._frames.append(_Frame("specifiers"))
        elif token in _OPENING:
            follows_name = self._is_after_operand() or self._previous == b"*"
            self._frames.append(_Frame(token.decode(), follows_name))
        elif token in _CLOSING and len(self._frames) > 1:
            self._closed_frame = self._frames.pop()
        elif token == b"`":
            self._frames.append(_Frame("template"))
        elif token == b"<" and not self._is_after_operand():
            self._frames.append(_Frame("tag"))
        elif token == b"/" and not self._is_after_operand():
            if match := _REGEX_REST.match(self._source, self._offset):
                self._offset = match.end()
                token = b"`"
        elif token == b":":
            frame.colon_count = max(frame.colon_count - 1, 0)
        elif token in (b"=", b";", b"of", b"in"):
            frame.is_binding = False
        elif token == b"?":
            frame.colon_count += 1
        elif self._previous in (b".", b"?."):
            token = b"property" if _IS_WORD(token) else token
        elif token in (b"case", b"class", b"const", b"let", b"var"):
            if self._read_token(self._offset)[0] != b":":
                frame.colon_count += token == b"case"
                frame.is_class_pending = token == b"class"
                frame.is_binding = token not in (b"case", b"class")
        elif token in (b"component", b"hook") and (match := _COMPONENT.match(self._source, start)):
            self._edits.append(Edit(start, b"function".ljust(len(match[0]))))
        self._previous = token

    def _find_type_syntax_end(self, token: bytes, start: int) -> int | None:
        """Return the end of the type syntax that starts with `token`, or None if there is none."""
        frame = self._frames[-1]
        previous = self._previous
        end = self._offset
        if token == b":":
            return self._find_annotation_end(frame)
        if token == b"?":
            return end if self._read_token(end)[0] in (b":", b",", b")", b"=") else None
        if token == b"<":
            return self._find_type_arguments_end(start)
        if token in (b"+", b"-"):
            is_variance = frame.kind == "class" and previous in (b"{", b"}", b";", b"static")
            return end if is_variance else None
        if token == b"%" and self._source.startswith(b"checks", end):
            return end + len(b"checks")
        if token == b"implements" and frame.is_class_pending:
            return self._skip_until(end, (b"{",))
        if token == b"renders" and previous == b")":
            return self._skip_type(start, allows_arrow=False)
        if frame.kind == "specifiers":
            is_modifier = token in (b"type", b"typeof") and previous != b"as"
            return (
                end if is_modifier and self._read_token(end)[0] not in b", } as".split() else None
            )
        if token == b"as" and self._is_after_operand():
            return self._skip_type(end)
        if token in _DECLARATION_KEYWORDS and previous not in (b".", b"?."):
            return self._find_declaration_end(start)
        return None

    def _find_annotation_end(self, frame: _Frame) -> int | None:
        if frame.colon_count:
            return None
        if self._previous == b")":
            return self._skip_type(self._offset, allows_arrow=self._closed_frame.follows_name)
        if frame.kind in ("(", "class") or frame.is_binding:
            return self._skip_type(self._offset)
        return None

    def _find_type_arguments_end(self, start: int) -> int | None:
        is_after_operand = self._is_after_operand()
        is_after_space = self._source[start - 1 : start].isspace()
        if is_after_operand and is_after_space and self._previous != b"function":
            return None
        end = self._skip_angle_brackets(start, start + _MAX_TYPE_ARGUMENT_BYTES)
        if end is None:
            return None
        following, following_start, _ = self._read_token(end)
        if self._frames[-1].is_class_pending or (is_after_operand and following == b"("):
            return end
        if following == b"(":  # A generic arrow function, or else JSX.
            return (
                end
                if self._read_token(self._skip_group(following_start))[0] in (b"=>", b":")
                else None
            )
        return None

    def _find_declaration_end(self, start: int) -> int | None:
        match = _DECLARATION.match(self._source, start)
        if not match:
            return None
        if match["alias"]:
            return self._skip_type(self._read_token(self._skip_until(match.end(), (b"=",)))[2])
        if match["block"]:
            return self._skip_group(self._skip_until(match.end(), (b"{",)))
        if match["statement"]:
            return self._skip_until(match.end(), (b";",))
        return match.end()

    def _skip_group(self, offset: int) -> int:
        """Return the end of the bracket group that starts at `offset`."""
        depth = 0
        while True:
            token, _, offset = self._read_token(offset)
            depth += (token in _OPENING) - (token in _CLOSING)
            if depth <= 0 or not token:
                return offset

    def _skip_angle_brackets(self, offset: int, limit: float = math.inf) -> int | None:
        """Return the end of the type arguments at `offset`, or None if `<` is an operator."""
        depth = angle_depth = 0
        while offset < limit:
            token, _, offset = self._read_token(offset)
            depth += (token in _OPENING) - (token in _CLOSING)
            if depth < 0 or token in (b"", b"/") or (depth == 0 and token == b";"):
                return None
            angle_depth += (token == b"<") - (token == b">")
            if angle_depth == 0:
                return offset if depth == 0 else None
        return None

    def _skip_until(self, offset: int, terminators: tuple[bytes, ...]) -> int:
        """Return the offset before the first of `terminators` that is outside brackets."""
        while True:
            token, start, end = self._read_token(offset)
            if not token or token in terminators or token in _CLOSING:
                return offset
            if token == b"<":
                end = self._skip_angle_brackets(start) or end
            offset = self._skip_group(start) if token in _OPENING else end

    def _skip_type(self, offset: int, allows_arrow: bool = True) -> int:
        """Return the end of the type at `offset`. Without `allows_arrow`, `=>` ends it."""
        conditional_tokens: list[bytes] = []
        expects_operand = True
        while True:
            token, start, end = self._read_token(offset)
            is_same_line = b"\n" not in self._source[offset:start]
            if token == b"<":
                if not (arguments_end := self._skip_angle_brackets(start)):
                    return offset
                end = arguments_end
            elif expects_operand:
                if token in _OPENING:
                    end = self._skip_group(start)
                elif not token or token in b") ] } , ; = %":
                    return offset
                expects_operand = token in _TYPE_PREFIXES
            elif token in (b"[", b"(") and is_same_line:
                end = self._skip_group(start)
            elif token in (b"|", b"&", b".", b"?.", b"is", b"renders") or (
                token == b"=>" and allows_arrow
            ):
                expects_operand = True
            elif token == b"extends":
                conditional_tokens += [b":", b"?"]
                expects_operand = True
            elif conditional_tokens and token == conditional_tokens[-1]:
                conditional_tokens.pop()
                expects_operand = True
            else:
                return offset
            offset = end
