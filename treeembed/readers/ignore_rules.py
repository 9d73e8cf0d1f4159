"""Ignore rules: git's file list inside a checkout, and `.gitignore` files elsewhere."""

import os
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from treeembed.common.errors import UnreachableSourceError
from treeembed.readers.checkout import Checkout
from treeembed.readers.ignore_patterns import IgnorePatterns


class IgnoreRules(Protocol):
    """Paths are absolute and resolved. The caller does not descend into an ignored directory."""

    def is_ignored(self, path: str, is_directory: bool) -> bool: ...

    def add_ignore_file(self, directory: str) -> "IgnoreRules":
        """Return the rules that apply in `directory`, which contains a `.gitignore`."""


class NoIgnoreRules:
    """The rules of a fetched commit, in which every file is tracked."""

    def is_ignored(self, path: str, is_directory: bool) -> bool:
        return False

    def add_ignore_file(self, directory: str) -> IgnoreRules:
        return self


@dataclass(frozen=True)
class IgnoreFileRules:
    """`pattern_files` pairs a directory prefix with its patterns, highest precedence first."""

    pattern_files: tuple[tuple[str, IgnorePatterns], ...] = ()

    def is_ignored(self, path: str, is_directory: bool) -> bool:
        for prefix, patterns in self.pattern_files:
            is_match = patterns.match_path(path.removeprefix(prefix), is_directory)
            if is_match is not None:
                return is_match
        return False

    def add_ignore_file(self, directory: str) -> "IgnoreFileRules":
        patterns = IgnorePatterns.from_file(Path(directory, ".gitignore"))
        return IgnoreFileRules(((os.path.join(directory, ""), patterns), *self.pattern_files))


class GitFileList:
    """Treats every path under `directory` that `git ls-files` omits as ignored."""

    def __init__(self, checkout: Checkout, directory: str) -> None:
        self._checkout = checkout
        self._prefix = os.path.join(directory, "")
        listed_paths = checkout.list_files(directory)
        # Git lists an untracked nested repository with a trailing slash.
        self.has_files = any(not path.endswith("/") for path in listed_paths)
        self._paths: set[str] = set()
        for listed_path in listed_paths:
            path = listed_path.removesuffix("/")
            while path and path not in self._paths:
                self._paths.add(path)
                path = path.rpartition("/")[0]

    def is_ignored(self, path: str, is_directory: bool) -> bool:
        relative_path = path.removeprefix(self._prefix)
        if relative_path in self._paths or self._has_equivalent_path(relative_path):
            return False
        if not is_directory:
            return True
        # Git also omits directories that are empty or unreadable.
        try:
            with os.scandir(path) as entries:
                return any(entries)
        except OSError:
            return self._checkout.matches_ignore_rule(path)

    def add_ignore_file(self, directory: str) -> IgnoreRules:
        return self

    def _has_equivalent_path(self, relative_path: str) -> bool:
        """On macOS the index and the disk may differ in a name's case or Unicode normalization."""
        listed_path = self._paths_by_normal_form.get(_normalize_path(relative_path))
        try:
            return listed_path is not None and os.path.samefile(
                self._prefix + listed_path, self._prefix + relative_path
            )
        except OSError:
            return False

    @cached_property
    def _paths_by_normal_form(self) -> dict[str, str]:
        return {_normalize_path(path): path for path in self._paths}


def _normalize_path(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def load_checkout_rules(
    checkout: Checkout, directory: str, git_errors: list[str]
) -> IgnoreRules | None:
    """Return the rules of `checkout` for `directory`, or None if it ignores `directory` itself.

    If git is missing or fails, append its error to `git_errors` and use the ignore files.
    """
    try:
        if Path(directory) != checkout.root and checkout.matches_ignore_rule(directory):
            return None
        return GitFileList(checkout, directory)
    except UnreachableSourceError as error:
        git_errors.append(f"{checkout.root}: {error}")
    patterns = IgnorePatterns.from_file(checkout.find_common_directory() / "info/exclude")
    rules = IgnoreFileRules(((os.path.join(checkout.root, ""), patterns),))
    parent = checkout.root
    for name in Path(directory).relative_to(checkout.root).parts:
        rules = rules.add_ignore_file(str(parent))
        parent /= name
        if rules.is_ignored(str(parent), is_directory=True):
            return None
    return rules
