"""Changes to a parser's input that work around a grammar's defects and lose no syntax.

Unlike an `Edit`, a mask applies to every file and does not indicate a syntax error. It preserves
offsets and line numbers.
"""

import re

from treeembed.readers.macros import mask_macro_arguments

# An undecodable byte is usually a letter, so U+FFFD is parsed as a letter of the same UTF-8 length.
_REPLACEMENT_CHARACTER = "\ufffd".encode()
_PLACEHOLDER_LETTER = "\u1e8d".encode()
# The second byte of a Shift-JIS or GBK character becomes a backslash if a file has too few such
# characters to be detected. In a comment, it must not continue the line.
_NON_ASCII_CONTINUATION = rb"\\\n(?<=[\x80-\xff]\\\n)"
# Kotlin's grammar requires a line break after a class's last member. It accepts a carriage return,
# which does not start a row.
_KOTLIN_INLINE_BRACE = rb" \}(?<=[^\s{] \})"
# The first letter of an identifier that the grammar mistakes for a keyword: `open = true`, `in1`.
_KOTLIN_KEYWORD_IDENTIFIER = (
    rb"(?<=[ \t(!])(?=(?:abstract|external|final|get|infix|inline|inner|internal|open|operator"
    rb"|override|private|protected|public|sealed|set|suspend)(?:[.,):?]| (?:[=+&|-]|!=))"
    rb"|(?:as|by|get|in|set)[\d_])\w"
)


def mask_source(source: bytes, language_name: str) -> bytes:
    source = source.replace(_REPLACEMENT_CHARACTER, _PLACEHOLDER_LETTER)
    if language_name in ("c", "cpp"):
        source = re.sub(_NON_ASCII_CONTINUATION, _mask_comment_continuation, source)
        return mask_macro_arguments(source, language_name)
    if language_name == "kotlin":
        source = re.sub(_KOTLIN_KEYWORD_IDENTIFIER, b"x", source)
        return re.sub(_KOTLIN_INLINE_BRACE, b"\r}", source)
    return source


def _mask_comment_continuation(match: re.Match[bytes]) -> bytes:
    source = match.string
    line_start = source.rfind(b"\n", 0, match.start()) + 1
    return b" \n" if b"//" in source[line_start : match.start()] else match[0]
