"""Lookup of the attribute `linguist-generated` in `.gitattributes` files, without git."""

import codecs
import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from treeembed.readers.checkout import Checkout
from treeembed.readers.ignore_patterns import IgnorePatterns

_ATTRIBUTE = b"linguist-generated"
_MACRO_PREFIX = b"[attr]"
_LINE = re.compile(rb'[ \t]*(?:"((?:\\.|[^"\\])*)"|([^#\s]\S*))(.*)')

# The attribute assignments that each macro expands to.
_Macros = Mapping[bytes, list[bytes]]


class _Rule(NamedTuple):
    """A line that assigns the attribute. `value` is None if it resets it to unspecified."""

    directory_prefix: str
    pattern: IgnorePatterns
    value: bool | None


class _DirectoryRules(NamedTuple):
    """`overrides` are from `info/attributes`. Both lists have the highest precedence first."""

    overrides: list[_Rule]
    rules: list[_Rule]
    macros: _Macros


class GeneratedAttribute:
    """Looks up the attribute for the file or directory `root`, reading each attribute file once.

    The attribute files above `root` apply if it is in a checkout. A user's global file never does,
    so that all users get the same result.
    """

    def __init__(self, root: str) -> None:
        real_root = os.path.realpath(root)
        directory = os.path.dirname(real_root) if os.path.isfile(real_root) else real_root
        checkout = Checkout.find_enclosing(directory)
        self._top_directory = str(checkout.root) if checkout else directory
        self._rules_by_directory: dict[str, _DirectoryRules] = {}

    def get_value(self, path: str) -> bool | None:
        """Return the value for the resolved absolute `path`, or None if it is unspecified."""
        overrides, rules, _ = self._get_rules(os.path.dirname(path))
        for prefix, pattern, value in (*overrides, *rules):
            if pattern.match_path(path.removeprefix(prefix), is_directory=False):
                return value
        return None

    def _get_rules(self, directory: str) -> _DirectoryRules:
        cache = self._rules_by_directory
        uncached_directories = []
        ancestor = directory
        while ancestor not in cache:
            if ancestor == self._top_directory or os.path.exists(os.path.join(ancestor, ".git")):
                cache[ancestor] = _load_top_rules(Path(ancestor))
            else:
                uncached_directories.append(ancestor)
                ancestor = os.path.dirname(ancestor)
        inherited = cache[ancestor]
        for descendant in reversed(uncached_directories):
            lines = _read_lines(os.path.join(descendant, ".gitattributes"))
            if rules := _compile_rules(lines, descendant, inherited.macros):
                inherited = inherited._replace(rules=rules + inherited.rules)
            cache[descendant] = inherited
        return inherited


def _load_top_rules(directory: Path) -> _DirectoryRules:
    """Load the two files that may define macros."""
    lines = _read_lines(str(directory / ".gitattributes"))
    override_lines = _read_lines(
        str(Checkout(directory).find_common_directory() / "info/attributes")
    )
    macros = {
        pattern.removeprefix(_MACRO_PREFIX): assignments
        for pattern, assignments in (*lines, *override_lines)
        if pattern.startswith(_MACRO_PREFIX)
    }
    return _DirectoryRules(
        _compile_rules(override_lines, str(directory), macros),
        _compile_rules(lines, str(directory), macros),
        macros,
    )


def _read_lines(path: str) -> list[tuple[bytes, list[bytes]]]:
    """Return each line's pattern and assignments. Like git, ignore links and unreadable files."""
    content = b""
    with contextlib.suppress(OSError):
        if os.path.isfile(path) and not os.path.islink(path):
            content = Path(path).read_bytes().removeprefix(codecs.BOM_UTF8)
    lines = []
    for match in filter(None, map(_LINE.match, content.splitlines())):
        with contextlib.suppress(ValueError):
            pattern = match[2] or match[1].decode("unicode_escape").encode("latin-1")
            lines.append((pattern, match[3].split()))
    return lines


def _compile_rules(
    lines: list[tuple[bytes, list[bytes]]], directory: str, macros: _Macros
) -> list[_Rule]:
    """Return the rules of `lines` that assign the attribute, from last to first."""
    rules = []
    for pattern, assignments in reversed(lines):
        if pattern.startswith((b"!", _MACRO_PREFIX)):
            continue
        for value in _iter_values(assignments, macros):
            with contextlib.suppress(ValueError):
                patterns = IgnorePatterns.from_lines([os.fsdecode(pattern)])
                rules.append(_Rule(os.path.join(directory, ""), patterns, value))
            break
    return rules


def _iter_values(assignments: Iterable[bytes], macros: _Macros) -> Iterator[bool | None]:
    """Yield the values that `assignments` give the attribute, highest precedence first."""
    pending = list(assignments)
    expanded_macros = set()
    while pending:
        assignment = pending.pop()
        name, _, value = assignment.partition(b"=")
        if name == _ATTRIBUTE:
            yield value != b"false"
        elif name[1:] == _ATTRIBUTE and name.startswith((b"-", b"!")):
            yield False if name.startswith(b"-") else None
        elif assignment in macros and assignment not in expanded_macros:
            expanded_macros.add(assignment)
            pending += macros[assignment]
