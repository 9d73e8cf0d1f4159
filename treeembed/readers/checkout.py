"""Queries on a local git working tree and its history."""

import contextlib
import os
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from treeembed.common.errors import TreeembedError, UnreachableSourceError
from treeembed.readers.archive_paths import split_archive_path
from treeembed.readers.git import GitConfig, build_filter_overrides, run_git
from treeembed.readers.sources import escape_path

# In a partial clone, a missing object would otherwise start the repository's transport commands.
_NO_LAZY_FETCH = {"GIT_NO_LAZY_FETCH": "1"}


@dataclass(frozen=True)
class Checkout:
    """A git working tree.

    Paths are relative to `root` unless stated otherwise. A commit of None denotes the empty state
    before the first commit.
    """

    root: Path

    @classmethod
    def find_enclosing(cls, address: str) -> "Checkout | None":
        """Return the innermost checkout that contains the path `address`, or None.

        The members of an archive are in no checkout, wherever the archive is.
        """
        if split_archive_path(address):
            return None
        path = Path(os.path.realpath(address))
        return next(
            (
                cls(directory)
                for directory in (path, *path.parents)
                if os.path.exists(directory / ".git")
            ),
            None,
        )

    def get_directory_prefix(self, address: str) -> str:
        """Return the root-relative prefix of the directory `address`, or of a file's directory."""
        directory = os.path.dirname(address) if os.path.isfile(address) else address
        relative_path = Path(os.path.relpath(os.path.realpath(directory), self.root))
        return escape_path("".join(f"{part}/" for part in relative_path.parts))

    def find_common_directory(self) -> Path:
        """Return the git directory that all worktrees of this repository share."""
        directory = self.root / ".git"
        for pointer_name in ("", "commondir"):
            pointer = directory / pointer_name
            with contextlib.suppress(OSError, ValueError):
                if pointer.is_file():
                    target = os.fsdecode(pointer.read_bytes()).removeprefix("gitdir: ")
                    directory = Path(os.path.realpath(pointer.parent / target.rstrip("\r\n")))
        return Path(os.path.realpath(directory))

    def list_files(self, directory: str) -> list[str]:
        """Return the tracked and the unignored paths under `directory`, relative to it."""
        command = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        return run_git("-C", directory, *command, variables=_NO_LAZY_FETCH).split("\0")[:-1]

    def matches_ignore_rule(self, path: str) -> bool:
        """Return True if a rule ignores `path` or one of its parents, whether tracked or not."""
        command = ("check-ignore", "--no-index", "--", f"./{os.path.relpath(path, self.root)}")
        output = run_git(
            "-C", str(self.root), *command, variables=_NO_LAZY_FETCH, success_codes=(0, 1)
        )
        return bool(output)

    def _run_git(self, *arguments: str, config: GitConfig = ()) -> str:
        return run_git("-C", str(self.root), *arguments, config=config)

    def _try_run_git(self, *arguments: str) -> str | None:
        """Return the stripped output of git, or None if it fails."""
        with contextlib.suppress(UnreachableSourceError):
            return self._run_git(*arguments).strip()
        return None

    def _query_paths(self, *arguments: str, config: GitConfig = ()) -> set[str]:
        return set(map(escape_path, self._run_git(*arguments, config=config).split("\0")[:-1]))

    def _resolve_commit(self, revision: str) -> str | None:
        return self._try_run_git(
            "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
        )

    def find_common_ancestor(self, revision: str | None) -> str | None:
        """Return the merge base of `revision` and HEAD, or None if it cannot be determined."""
        commit = revision and self._resolve_commit(revision)
        return self._try_run_git("merge-base", commit, "HEAD") if commit else None

    def resolve_merge_base(self, revision: str) -> str | None:
        """Return the merge base of `revision` and HEAD, or None for HEAD in an empty repository.

        Raises:
            TreeembedError: `revision` is unknown, or has no merge base with HEAD in this checkout.
        """
        is_shallow = self._run_git("rev-parse", "--is-shallow-repository").strip() == "true"
        base = self.find_common_ancestor(revision)
        if base or (revision == "HEAD" and not self._resolve_commit(revision)):
            return base
        if is_shallow:
            raise TreeembedError(
                f"this checkout is shallow, and lacks the merge base with {revision}; fetch the "
                "history with `git fetch --unshallow`, or set `fetch-depth: 0` in the CI's checkout"
            )
        if self._resolve_commit(revision):
            raise TreeembedError(f"{revision} and HEAD have no common ancestor")
        raise TreeembedError(
            f"{self.root} has no revision {revision}; fetch it, or specify another"
        )

    def list_files_at_commit(self, commit: str | None) -> set[str]:
        return self._query_paths("ls-tree", "-r", "-z", "--name-only", commit) if commit else set()

    def list_changed_files(self, commit: str | None) -> set[str]:
        """Return the paths added, modified or deleted since `commit`, committed or not."""
        untracked_paths = self._query_paths("ls-files", "-z", "--others", "--exclude-standard")
        if commit is None:
            return untracked_paths | self._query_paths("ls-files", "-z")
        return untracked_paths | self.list_differing_files(commit)

    def list_differing_files(self, *commits: str | None) -> set[str]:
        # Git would inspect a submodule with that submodule's own filter drivers.
        """Return the paths that differ between two `commits`, or one and the working tree."""
        options = ("--no-renames", "--no-ext-diff", "--no-textconv", "--ignore-submodules=all")
        command = ("diff", "-z", "--name-only", *options, *filter(None, commits), "--")
        return self._query_paths(*command, config=build_filter_overrides(str(self.root)))

    @contextlib.contextmanager
    def export_files(self, commit: str | None, paths: Collection[str]) -> Iterator[str]:
        """Yield a temporary directory that contains `paths` as of `commit`.

        The working tree and its index are not modified.
        """
        with tempfile.TemporaryDirectory(prefix="treeembed-") as temporary_directory:
            output_directory = Path(temporary_directory, "files")
            index_file = str(Path(temporary_directory, "index"))
            output_directory.mkdir()
            if commit and paths:
                git_options = ("-C", str(self.root), "-c", "core.splitIndex=false")
                run_git(
                    *git_options,
                    "read-tree",
                    "--no-sparse-checkout",
                    "--no-recurse-submodules",
                    commit,
                    index_file=index_file,
                )
                tracked_paths = run_git(
                    *git_options, "ls-files", "-z", index_file=index_file
                ).split("\0")
                requested_paths = "".join(
                    f"{path}\0" for path in tracked_paths if escape_path(path) in paths
                )
                command = ("checkout-index", "-z", "--stdin", f"--prefix={output_directory}/")
                config = build_filter_overrides(str(self.root))
                run_git(
                    *git_options,
                    *command,
                    index_file=index_file,
                    stdin_text=requested_paths,
                    config=config,
                )
            yield str(output_directory)
