"""Removal of the kernel commands in a notebook cell, which are not part of its language."""

import re

_CELL_MAGIC = re.compile(r"(?:[ \t]*(?:#[^\n]*)?\n)*+[ \t]*%%(\w+)")
# The body of any other cell magic, such as `%%bash` or `%%writefile`, is not the kernel's code.
_CELL_MAGICS_WITH_CODE = frozenset(
    {"time", "timeit", "capture", "prun", "debug", "memit", "python", "python2", "python3", "pypy"}
    | {"px", "pyspark", "spark", "local", "ipytest", "snakeviz", "opts", "output"}
)
_IPYTHON_COMMAND = re.compile(
    r"[ \t]*+(?:[%!?]"
    r"|[\w.,*()\[\] \t]++=[ \t]*(?:!|%[A-Za-z])"  # `files = !ls`
    r"""|[^#'"\n]*\?[ \t]*$"""  # `numpy.sum?`
    # These magics are commonly written without `%`.
    r"|(?:pip|conda|cd|ls|cat|mkdir|rm|run|load_ext|matplotlib|time|timeit) ++"
    r"(?!(?:and|or|if|in|is|not)\b)(?:[\w~]|[-./]+[A-Za-z]|\.\.)"
    r")(?:\\\n|[^\n])*+",
    re.MULTILINE,
)
# The argument of these line magics is a statement, which may continue inside brackets.
_STATEMENT_MAGIC = re.compile(r"[ \t]*%(?:time|timeit|prun|memit)\b")
_PYTHON_TOKEN = re.compile(
    r"""(?P<quotes>"{3}|'{3})(?:\\.|(?!(?P=quotes)).)*+(?:(?P=quotes))?"""
    r"""|"(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?|#[^\n]*|\\\n"""
    r"|(?P<opening>[(\[{])|(?P<closing>[)\]}])|(?P<line_break>\n)",
    re.DOTALL,
)
# Magics, and the commands of the Go, Rust and .NET kernels.
_OTHER_COMMAND = re.compile(r'^(?:%%?[A-Za-z]\w+(?!\S)|%%$|:dep |#![a-z]|#r ").*', re.MULTILINE)


def remove_magics(source: str, language_name: str) -> str:
    """Return `source` with its magics, shell escapes and help requests replaced by empty lines."""
    cell_magic = _CELL_MAGIC.match(source)
    if cell_magic and cell_magic[1] not in _CELL_MAGICS_WITH_CODE:
        return ""
    if language_name != "python":
        return _OTHER_COMMAND.sub("", source)
    parts = []
    offset = 0
    while offset < len(source):
        if _STATEMENT_MAGIC.match(source, offset):
            end = _find_logical_line_end(source, offset)
            parts.append("\n" * source.count("\n", offset, end))
        elif command := _IPYTHON_COMMAND.match(source, offset):
            end = command.end()
            parts.append("\n" * command[0].count("\n"))
        else:
            end = _find_logical_line_end(source, offset)
            parts.append(source[offset:end])
        offset = end
    return "".join(parts)


def _find_logical_line_end(source: str, offset: int) -> int:
    """Return the offset after the next line break that is outside strings and brackets."""
    depth = 0
    for token in _PYTHON_TOKEN.finditer(source, offset):
        depth += (token.lastgroup == "opening") - (token.lastgroup == "closing")
        if token.lastgroup == "line_break" and depth <= 0:
            return token.end()
    return len(source)
