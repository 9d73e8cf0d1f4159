"""Selection of the files to read in a directory, with counts of the skipped paths."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase
from functools import cache
from itertools import accumulate

from treeembed.common.errors import TreeembedError
from treeembed.readers.archive_paths import get_archive_suffix, is_archive_glob
from treeembed.readers.chunks import ReadOptions, get_suffix
from treeembed.readers.formats import get_format, get_unsupported_reason
from treeembed.readers.ignore_patterns import IgnorePatterns
from treeembed.storage.layout import MARKER_FILE

NamePredicate = Callable[[str], object]
ARCHIVES_REASON = "archives that no input names"
STORES_REASON = "stores"
ENVIRONMENT_MARKER_FILE = "pyvenv.cfg"
# UD repositories keep working copies of their sentences here. Releases omit the directory.
_UNRELEASED_DIRECTORY = "not-to-release"
_METADATA_FILES = frozenset({".git", ".gitignore", ".gitattributes", ".gitmodules", ".DS_Store"})
_METADATA_DIRECTORIES = frozenset(
    {".git", ".hg", ".svn", "__pycache__", "__MACOSX", ".ipynb_checkpoints"}
)
_VENDORED_DIRECTORIES = frozenset(
    {"vendor", "vendored", "_vendor", "third_party", "third-party", "thirdparty", "3rdparty"}
    | {"node_modules", "bower_components", ".yarn", "site-packages", "dist-packages"}
)


class PathFilter:
    """Decides which paths to read, and counts the others by reason in `skipped`.

    Paths are relative to the source's root. The caller tests a directory before its contents.

    Attributes:
        has_glob: Whether the source has a glob.
        unnamed_suffixes: The extensions of the skipped files that a glob could have named.
    """

    def __init__(
        self,
        options: ReadOptions,
        pattern: str | None,
        skipped: Counter[str],
        is_supported: NamePredicate = get_format,
    ) -> None:
        self._includes_vendored = options.vendored
        self._pattern = pattern.split("/") if pattern else None
        self._skipped = skipped
        self.is_supported = is_supported
        try:
            self._exclude_patterns = IgnorePatterns.from_lines(options.exclude)
        except ValueError as error:
            raise TreeembedError(f"`exclude`: {error}") from None
        self._is_directory_included_cached = cache(self.is_directory_included)
        self._marker_files: dict[str, str] = {}
        self._has_json_glob = ".json" in (pattern or "").rpartition("/")[2].lower()
        self.has_glob = self._pattern is not None
        self.unnamed_suffixes: set[str] = set()

    def is_directory_included(self, path: str, is_ignored: bool = False) -> bool:
        name = path.rpartition("/")[2]
        if name in _METADATA_DIRECTORIES or not self._is_selected_by_glob(path, is_directory=True):
            return False
        if name == _UNRELEASED_DIRECTORY and name not in (self._pattern or ()):
            self._skipped[f"{_UNRELEASED_DIRECTORY} directories"] += 1
            return False
        is_vendored = name.lower() in _VENDORED_DIRECTORIES and name not in (self._pattern or ())
        if not self._apply_exclusions(path, True, is_ignored, "vendored" if is_vendored else None):
            return False
        marker_file = self._marker_files.get(path, "")
        if marker_file == MARKER_FILE:
            self._skipped[STORES_REASON] += 1
            return False
        return not self.is_skipped_environment([marker_file])

    def register_marker_file(self, directory: str, name: str) -> None:
        """Record that `directory` has the file `name`, which marks a store or an environment."""
        self._marker_files[directory] = name

    def is_archive_included(self, path: str) -> bool:
        """Return True if the glob names the archive `path`, as `*.zip` does. Otherwise count it.

        An archive that is merely present, such as `dist/x.tar.gz`, usually repeats other files.
        """
        parts = path.split("/")
        if parts[-1].startswith("._") or not self._is_selected_by_glob(path, is_directory=True):
            return False
        pattern = self._pattern or []
        is_named = any(
            is_archive_glob(component)
            and fnmatchcase(parts[-1], component)
            and _is_glob_match(parts, pattern[:end_index], is_directory=False)
            for end_index, component in enumerate(pattern, 1)
        )
        if is_named:
            # Ignore rules usually list downloaded archives, but this one was asked for.
            return self._is_directory_included_cached(path)
        self._skipped[ARCHIVES_REASON] += 1
        self.unnamed_suffixes.add(get_archive_suffix(path) or "")
        return False

    def is_skipped_environment(self, entry_names: Collection[str]) -> bool:
        """Return True if a directory with `entry_names` is a virtual environment to skip."""
        is_skipped = ENVIRONMENT_MARKER_FILE in entry_names and not self._includes_vendored
        if is_skipped:
            self._skipped["vendored folders"] += 1
        return is_skipped

    def is_file_included(
        self, path: str, is_ignored: bool = False, is_in_repository: bool = False
    ) -> bool:
        name = path.rpartition("/")[2]
        # macOS writes a `._name` metadata file next to each file that it copies to another volume.
        if (
            name in _METADATA_FILES
            or name.startswith("._")
            or not self._is_selected_by_glob(path, False)
        ):
            return False
        if not self.check_file_type(name):
            return False
        # A repository's JSON is configuration or fixtures, unless a glob such as `*.json` names it.
        if is_in_repository and get_suffix(name) == ".json" and not self._has_json_glob:
            self._skipped[get_unsupported_reason(name)] += 1
            self.unnamed_suffixes.add(name[name.lower().rindex(".json") :])
            return False
        return self._apply_exclusions(
            path, False, is_ignored, "minified" if name.endswith(".min.js") else None
        )

    def check_file_type(self, name: str) -> bool:
        """Return True if the file `name` has a reader. Otherwise count it by its extension."""
        if self.is_supported(name):
            return True
        self._skipped[get_unsupported_reason(name)] += 1
        return False

    def count_skipped(self, path: str, reason: str, is_directory: bool) -> None:
        """Count `path` under `reason`, unless the source's glob does not select it."""
        if self._is_selected_by_glob(path, is_directory):
            self._skipped[reason] += 1

    def add_skipped(self, reason: str, count: int) -> None:
        if count:
            self._skipped[reason] += count

    def is_selected(self, path: str) -> bool:
        """Return True if the source has no glob, or one that selects the file `path`."""
        return self._is_selected_by_glob(path, is_directory=False)

    def is_reachable(self, path: str) -> bool:
        """Return True if a traversal from the root would read the file `path`."""
        return self.is_parent_reachable(path) and self.is_file_included(path)

    def is_parent_reachable(self, path: str) -> bool:
        """Return True if a traversal from the root would enter the directory of `path`.

        A skipped directory is counted only once.
        """
        directories = accumulate(path.split("/")[:-1], "{}/{}".format)
        return all(map(self._is_directory_included_cached, directories))

    def _apply_exclusions(
        self, path: str, is_directory: bool, is_ignored: bool, vendored_reason: str | None
    ) -> bool:
        """Return True if no exclusion applies to `path`. Otherwise count it under the first one."""
        if self._exclude_patterns.match_path(path, is_directory):
            reason = "excluded"
        elif is_ignored:
            reason = "ignored"
        elif vendored_reason and not self._includes_vendored:
            reason = vendored_reason
        else:
            return True
        self._skipped[f"{reason} {'folders' if is_directory else 'files'}"] += 1
        return False

    def _is_selected_by_glob(self, path: str, is_directory: bool) -> bool:
        return self._pattern is None or _is_glob_match(path.split("/"), self._pattern, is_directory)


def _is_glob_match(parts: Sequence[str], pattern: Sequence[str], is_directory: bool) -> bool:
    """Return True if the path `parts` or one of its ancestors matches the glob `pattern`.

    A directory also matches if it could contain a match.
    """
    if not pattern or not parts:
        return not pattern or is_directory
    if pattern[0] == "**":
        return _is_glob_match(parts, pattern[1:], is_directory) or _is_glob_match(
            parts[1:], pattern, is_directory
        )
    return fnmatchcase(parts[0], pattern[0]) and _is_glob_match(
        parts[1:], pattern[1:], is_directory
    )
