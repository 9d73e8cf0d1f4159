"""Edits for the valid constructs that a grammar is known to reject."""

import re
from collections.abc import Iterator
from functools import cached_property

from tree_sitter import Node

from treeembed.readers.edits import Edit
from treeembed.readers.languages import Language

_CONTEXT_BYTES = 200


class _Rule:
    """Fills the first group of `pattern` with the byte `fill`."""

    def __init__(self, pattern: bytes, fill: bytes = b" ") -> None:
        self._pattern = pattern
        self._fill = fill

    @cached_property
    def _regex(self) -> re.Pattern[bytes]:
        return re.compile(self._pattern, re.MULTILINE)

    def iter_edits(self, source: bytes, start: int, end: int) -> Iterator[Edit]:
        for match in self._regex.finditer(source, start, end):
            lines = (self._fill * len(line) for line in match[1].split(b"\n"))
            yield Edit(match.start(1), b"\n".join(lines))


_MACRO = rb"(?:[A-Z][A-Z0-9]*+_[A-Z0-9_]*+|_[A-Z_]\w*+)(?:\((?:[^(){};]|\([^()\n]*+\))*+\))?"
_C_RULES = [
    # A macro before a class name.
    _Rule(
        rb"(?:class|struct) +([A-Z_][A-Z0-9_]++(?:\([^()\n]*+\))?)\s++(?!final\b)\w++(?: final)?"
        rb"\s*+(?:\{|:(?!:))"
    ),
    # A macro after a parameter list.
    _Rule(
        rb"\)(?: const| noexcept| override)*+((?:\n?[ \t]++%s)++)(?: override)?\s*+(?:\{|:(?!:))"
        % _MACRO
    ),
    # A macro with numeric arguments, such as `printflike(1, 2)`, before a function's name.
    _Rule(rb" (\w++\(\d[\d, ]*+\))\s++\w++\("),
    # Qt's access specifiers.
    _Rule(rb"\n[ \t]*+((?:(?:public|protected|private) +(?:slots|Q_SLOTS)|signals|Q_SIGNALS):)\n"),
    # A macro that starts a block statement.
    _Rule(rb"\n(?<=[;{}\n]\n)[ \t]++(forever|[A-Z_]{3,}+)\s*+\{\n"),
    # A macro on its own line, before a declaration.
    _Rule(
        rb"\n(?<!\\\n)[ \t]*+(%s)(?=\n(?:\n|[ \t]*+(?:[}#/]|[A-Z]++_[A-Z0-9_]++\("
        rb"|(?:namespace|template|public|private|protected)\b|\w++[ *&]++[\w:])))" % _MACRO
    ),
]
_TYPE_ARGUMENT_BYTE = rb"(?:=>|\$(?!\{)|[^<>`$])"
# These apply to the whole of a file that has errors.
_FILE_RULES = {
    # The phase and the attributes of an import or export.
    "javascript": [
        _Rule(rb"^import (defer|source) (?!from\b)"),
        _Rule(rb"""['"] ((?:assert|with) \{[^{}()]*+\})(?=;|$)"""),
    ],
    "c": _C_RULES,
    "cpp": [
        *_C_RULES,
        # A contract assertion after a parameter list.
        _Rule(rb"\)(?: const| noexcept)*+((?:\s++(?:pre|post) ?\((?:[^()]|\([^()]*+\))*+\))++)"),
        # An unindented macro statement without a block, such as a benchmark's registration.
        _Rule(
            rb"\n(?<=[;}\n]\n)([A-Z]++_[A-Z0-9_]++(?:\((?:[^(){};#]|\([^(){};#]*+\))*+\)"
            rb"(?:\s*+->\w++)?)++;)"
        ),
        # Pack indexing.
        _Rule(rb"(\.\.\.)\["),
    ],
    "typescript": [
        # A generic call signature after a member without a semicolon.
        _Rule(
            rb"\n(?<=[\w>)\]]\n)\n?(?:[ \t]*+/\*(?:[^*]|\*(?!/))*+\*/\n)?[ \t]*([ \t])<[A-Zc]"
            rb"(?:[^\n]*>\(|\w*+ extends )",
            b";",
        ),
        # Type arguments of a tagged template, except those of `_TEMPLATE_TYPE_NAME`.
        _Rule(
            rb"(<(?<=[\w)]<)(?!/|\w++>)(?:%s|<(?:%s|<%s*+>)*+>)*+>)`" % ((_TYPE_ARGUMENT_BYTE,) * 3)
        ),
    ],
    "kotlin": [
        # An explicit backing field.
        _Rule(rb"\bval \w++: [^\n={]++\n[ \t]++(field(?::[^=\n]++| *+))="),
        # Context parameters.
        _Rule(rb'^[ \t]*+(context\((?:[^()"]|\([^()]*+\))*+\))\s++(?=[@a-z])'),
        # The guard of a `when` entry.
        _Rule(rb"[\w>?]( if [^\n{};]{1,200}?) ->"),
        # The prefix of a multi-dollar string.
        _Rule(rb'[\s(=](\$\$++)"'),
    ],
    "swift": [
        # The empty tuple as a value.
        _Rule(rb"(?:\(|[,:=] |return |^[ \t]++)(\(\))(?=[),\n])", b"x"),
        # A directive between the cases of a `switch`.
        _Rule(
            rb"^[ \t]*+(#(?:if|else|elseif|endif)\b.*+)(?=(?:\s*+(?://|#).*+)*+"
            rb"\s*+(?:case|default|@unknown)\b)"
        ),
        # The actor of a local function.
        _Rule(rb"^(?:\t{2}| {8})[ \t]*+(@MainActor) func "),
    ],
    "bash": [
        # A keyword before a command group.
        _Rule(rb"(?:^|;)[ \t]*+(time(?: -p)?|coproc(?: \w++)?) \{\s"),
        # A grouping parenthesis in a test.
        _Rule(rb"(?:\[|-[ao]|!) (\\\() "),
        _Rule(rb" (\\\)) (?=\]|-[ao] |\\\))"),
    ],
    # A heredoc in an interpolation.
    "ruby": [_Rule(rb"#\{[^{}\n]*?(<<[~-]?['\"]?[A-Z_]+['\"]?)", b"x")],
}
# A bare ampersand in JSX, and an import type.
_JAVASCRIPT_RULES = [_Rule(rb"(&)(?!#?\w+;)", b"x"), _Rule(rb"\b(import\([^()]*\))", b"x")]
# These are tried only on the line of an error.
_LINE_RULES = {
    "javascript": _JAVASCRIPT_RULES,
    "typescript": _JAVASCRIPT_RULES,
    "bash": [
        # A `case` pattern that mixes globs and quotes.
        _Rule(rb"^[ \t]*+((?:[^\n()=#'\"]|(?<=[\w-])=(?=\*))*+['\"][^\n()]*+)\)", b"x"),
        # The operator and pattern of a parameter expansion.
        _Rule(rb"\$\{\w++([^{}\n]++)\}", b"x"),
    ],
}
_TEMPLATE_TYPE_NAME = _Rule(rb"(<(?<=[\w)]<)\w++>)`")
_ENDLESS_COMMAND = re.compile(
    rb"def [\w.]++[?!]?(?:\([^\n]*?\) *| +)= *[\w.:]++[?!]?"
    rb"( +(?!(?:if|unless|and|or|do|rescue)\b)[\w\"':@\[](?:,\n|.)*)"
)
# The group is a separator between the arguments of a command.
_ARGUMENT_TOKEN = re.compile(
    rb""""(?:[^"\\]|\\.)*"|'[^']*'|\([^()]*\)|\[[^][]*\]|\{[^{}]*\}|(^ |,|(?<=\w):(?= ))"""
)


def list_misparse_edits(source: bytes, root: Node, language: Language) -> list[Edit]:
    """Return the edits for constructs that the grammar misparses without reporting an error."""
    if language.name != "typescript" or b">`" not in source:
        return []
    return [
        edit
        for edit in _TEMPLATE_TYPE_NAME.iter_edits(source, 0, len(source))
        if (token := root.descendant_for_byte_range(edit.start, edit.start + 1))
        and token.type == "<"
    ]


def iter_file_edits(source: bytes, language: Language) -> Iterator[Edit]:
    for rule in _FILE_RULES.get(language.name, ()):
        yield from rule.iter_edits(source, 0, len(source))
    if language.name == "ruby":
        # In `def stop = raise Error, "closed"`, the command becomes a sum of its arguments.
        for match in _ENDLESS_COMMAND.finditer(source):
            for token in _ARGUMENT_TOKEN.finditer(match[1]):
                if token[1]:
                    yield Edit(match.start(1) + token.start(), b"+")


def list_line_edits(source: bytes, offset: int, language: Language) -> list[Edit]:
    """Return the edits that start on the line of `offset` and not after it, from the nearest."""
    line_start = max(source.rfind(b"\n", 0, offset) + 1, offset - _CONTEXT_BYTES)
    edits = [
        edit
        for rule in _LINE_RULES.get(language.name, ())
        for edit in rule.iter_edits(source, line_start, offset + _CONTEXT_BYTES)
        if edit.start <= offset
    ]
    return sorted(edits, reverse=True)
