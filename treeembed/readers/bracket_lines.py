"""Preprocessing of bracket files: removal of comment blocks, and masking of unescaped brackets."""

import re
from collections.abc import Iterable, Iterator

# A bracket that is part of a word or a label is replaced by a surrogate, which decoded text lacks.
_MASKS = "\ud800\ud801"
_MASK_TABLE = str.maketrans("()", _MASKS)
_COMMENT_START = re.compile(r"(?:^|(?<=\))|(?<=\*/)|(?<=~/))\s*+(/~?\*)(?!\))")
_COMMENT_ENDS = {"/*": "*/", "/~*": "*~/"}
_MASK_CANDIDATE = re.compile(r"\((?:\)|(?<=[^\s()]\())|\)\)(?<=[\s\\]\)\))")
# A preterminal. `$(` is the tag of brackets and quotes in the German treebanks.
_PRETERMINAL = re.compile(
    r"""\( (?:
        (?:[^\s()]++|\$\(|\() [ \t]++ (?P<opening>[^\s()]*+) \(          # (-LRB- ()
      | (?P<label>[^\s()]++|\$\(|\)) [ \t]++ (?P<closing>\\?) \)         # (-RRB- ))
      | [^\s()]++ [ \t]++ [^\s()]++ (?: \( [^\s()]*+ \) [^\s()]*+ )++    # (NNS friend(s))
      | \$\( [ \t]++ [^\s()]++
    ) \)""",
    re.VERBOSE,
)
_CLOSING_BRACKET_LABELS = frozenset({"-RRB-", "RRB", "PU", "PUNC", "PUNCT", "$(", ")"})

NumberedLine = tuple[int, str]


class LineFilter:
    """Yields lines in which every bracket is structural. Line numbers are preserved.

    Attributes:
        unclosed_comment_line: After the last line, the start of a comment that has no end, or None.
    """

    def __init__(self) -> None:
        self.unclosed_comment_line: int | None = None
        self._comment_end = ""
        # The characters before the bracket in each word that ends in one, such as a backslash.
        self._opening_prefixes: set[str] = set()

    def iter_lines(self, lines: Iterable[NumberedLine]) -> Iterator[NumberedLine]:
        for line_number, line in lines:
            if self._comment_end or "/*" in line or "/~*" in line:
                line = self._remove_comments(line_number, line)
            if _MASK_CANDIDATE.search(line):
                line = _PRETERMINAL.sub(self._mask_preterminal, line)
            yield line_number, line

    def _remove_comments(self, line_number: int, line: str) -> str:
        parts: list[str] = []
        offset = 0
        while True:
            if self._comment_end:
                end_offset = line.find(self._comment_end, offset)
                if end_offset < 0:
                    return "".join([*parts, "\n"])
                offset = end_offset + len(self._comment_end)
                self._comment_end = ""
                self.unclosed_comment_line = None
            match = _COMMENT_START.search(line, offset)
            if not match:
                return "".join([*parts, line[offset:].lstrip(" \t") if offset else line])
            parts.append(line[offset : match.start()])
            offset = match.end()
            self._comment_end = _COMMENT_ENDS[match[1]]
            self.unclosed_comment_line = line_number

    def _mask_preterminal(self, match: re.Match[str]) -> str:
        if match["opening"] in ("", "\\"):
            self._opening_prefixes.add(match["opening"])
        # `(NP ))` may also be a node without children, and the end of its parent.
        if match["label"] and not (
            match["closing"] in self._opening_prefixes
            or (match["label"] in _CLOSING_BRACKET_LABELS and not match["closing"])
        ):
            return match[0]
        return f"({match[0][1:-1].translate(_MASK_TABLE)})"


def unmask_brackets(text: str) -> str:
    return text.replace(_MASKS[0], "(").replace(_MASKS[1], ")")


def encode_masked_text(text: str) -> bytes:
    """Return `text` as UTF-8, with the single byte `?` for each masked bracket."""
    return text.encode(errors="replace")
