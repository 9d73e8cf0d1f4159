"""Matching of gitignore patterns without git. Like git, it compares bytes, not characters."""

import codecs
import contextlib
import os
import re
import string
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_TOKEN = re.compile(
    rb"(?P<directories>(?<![^/])\*{2,}/)|(?P<descendants>(?<![^/])\*{2,}\Z)|(?P<star>\*+)"
    rb"|\[(?P<negation>[!^]?+)(?P<members>\]?+(?:\[:[^\]]*:\]|\\.|[^\]\\])*+)\]"
    rb"|(?P<any>\?)|\\(?P<escaped>.)|(?P<literal>[^\[\\])|(?P<invalid>.)",
    re.DOTALL,
)
_CLASS_MEMBER = re.compile(rb"\[:([^\]]*):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_TRAILING_SPACES = re.compile(rb"((?:\\.?|[^\\ ]| ++(?!\Z))*+) *", re.DOTALL)
_POSIX_CLASSES = {
    b"alnum": b"a-zA-Z0-9",
    b"alpha": b"a-zA-Z",
    b"blank": rb" \t",
    b"cntrl": rb"\x00-\x1f\x7f",
    b"digit": b"0-9",
    b"graph": b"!-~",
    b"lower": b"a-z",
    b"print": b" -~",
    b"punct": re.escape(string.punctuation.encode()),
    b"space": rb" \t\n\r",
    b"upper": b"A-Z",
    b"xdigit": b"0-9a-fA-F",
}


class _Pattern(NamedTuple):
    regex: re.Pattern[bytes]
    is_negated: bool
    is_anchored: bool
    requires_directory: bool


class IgnorePatterns:
    """The patterns of one ignore file, or of the `exclude` option."""

    def __init__(self, patterns: Iterable[_Pattern]) -> None:
        self._last_to_first = list(patterns)[::-1]

    @classmethod
    def from_lines(cls, lines: Iterable[str]) -> "IgnorePatterns":
        """Compile `lines`. Raise ValueError for a malformed pattern."""
        return cls(filter(None, (_compile_line(os.fsencode(line)) for line in lines)))

    @classmethod
    def from_file(cls, path: Path) -> "IgnorePatterns":
        """Compile an ignore file. As in git, malformed lines and unreadable files match nothing."""
        patterns = []
        with contextlib.suppress(OSError):
            content = path.read_bytes() if path.is_file() else b""
            for line in content.removeprefix(codecs.BOM_UTF8).split(b"\n"):
                with contextlib.suppress(ValueError):
                    patterns.append(_compile_line(line.removesuffix(b"\r")))
        return cls(filter(None, patterns))

    def match_path(self, path: str, is_directory: bool) -> bool | None:
        """Return whether the last matching pattern ignores `path`, or None if none matches.

        The parents of `path` are not tested: the caller does not descend into an ignored directory.
        """
        if not self._last_to_first:
            return None
        encoded_path = os.fsencode(path)
        name = encoded_path.rpartition(b"/")[2]
        for regex, is_negated, is_anchored, requires_directory in self._last_to_first:
            is_applicable = is_directory or not requires_directory
            if is_applicable and regex.fullmatch(encoded_path if is_anchored else name):
                return not is_negated
        return None


def _compile_line(line: bytes) -> _Pattern | None:
    trimmed = _TRAILING_SPACES.match(line)
    if not trimmed or not trimmed[1] or line.startswith(b"#"):
        return None
    glob = trimmed[1].removeprefix(b"!").removesuffix(b"/")
    try:
        regex = re.compile(_translate_glob(glob.removeprefix(b"/")), re.DOTALL)
    except ValueError as error:
        raise ValueError(f"invalid pattern {os.fsdecode(line)!r}: {error}") from None
    return _Pattern(regex, line.startswith(b"!"), b"/" in glob, trimmed[1].endswith(b"/"))


def _translate_glob(glob: bytes) -> bytes:
    parts: list[bytes] = []
    star_index = None
    for token in _TOKEN.finditer(glob):
        match token.lastgroup:
            case "star":
                if star_index is not None:
                    # The leftmost match between two stars suffices, so backtracking is disabled.
                    parts[star_index:] = [b"(?>%s)" % b"".join(parts[star_index:])]
                star_index = len(parts)
                parts.append(b"[^/]*?")
            case "directories" | "descendants":
                star_index = None
                parts.append(b"(?:[^/]+/)*" if token["directories"] else b".*")
            case "any":
                parts.append(b"[^/]")
            case "members":
                parts.append(_translate_class(token["members"], bool(token["negation"])))
            case "invalid":
                raise ValueError("unclosed [ or trailing backslash")
            case _:
                parts.append(re.escape(token["escaped"] or token["literal"]))
    return b"".join(parts)


def _translate_class(members: bytes, is_negated: bool) -> bytes:
    ranges = []
    for member in _CLASS_MEMBER.finditer(members):
        class_name, first, last = member.groups()
        if class_name is None:
            ranges.append(rb"\x%02x-\x%02x" % (ord(first), ord(max(first, last or first))))
        elif class_name in _POSIX_CLASSES:
            ranges.append(_POSIX_CLASSES[class_name])
        else:
            raise ValueError("unknown character class")
    return b"(?!/)[%s%s]" % (b"^" if is_negated else b"", b"".join(ranges))
