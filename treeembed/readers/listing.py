"""Listing the files of a local directory, a git repository, a bucket prefix or an archive."""

import contextlib
import logging
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from treeembed.common.errors import UnreachableSourceError
from treeembed.common.formatting import UNSUPPORTED_TYPE_PREFIX, format_count
from treeembed.common.urls import split_bucket_url
from treeembed.readers import git
from treeembed.readers.archive_listing import list_archive_file, list_archive_root
from treeembed.readers.archive_paths import get_archive_suffix, split_archive_path
from treeembed.readers.attributes import GeneratedAttribute
from treeembed.readers.checkout import Checkout
from treeembed.readers.chunks import ReadOptions
from treeembed.readers.filters import ARCHIVES_REASON, STORES_REASON, NamePredicate, PathFilter
from treeembed.readers.formats import get_format, get_unsupported_reason, is_conllu_file
from treeembed.readers.ignore_rules import (
    GitFileList,
    IgnoreFileRules,
    IgnoreRules,
    NoIgnoreRules,
    load_checkout_rules,
)
from treeembed.readers.input_files import InputFile
from treeembed.readers.sources import Source, escape_path
from treeembed.readers.text_files import is_text_file
from treeembed.storage.layout import MARKER_FILE

_logger = logging.getLogger(__name__)


@dataclass
class Listing:
    """The files of a source, and the count of skipped paths for each reason.

    `unreadable_directories` maps the path of a directory or an archive, with a trailing slash, to
    its error message. `unnamed_suffixes` has the extensions of the archives and JSON files that
    were skipped because no glob names them.
    """

    files: list[InputFile] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    commit: str | None = None
    unreadable_directories: dict[str, str] = field(default_factory=dict)
    unnamed_suffixes: set[str] = field(default_factory=set)

    def has_candidates(self) -> bool:
        """Return False if the source contains only stores and unsupported files, or nothing.

        The mount point of an unmounted disk may contain a placeholder such as a README.
        """
        is_filtered = any(
            not key.startswith((UNSUPPORTED_TYPE_PREFIX, STORES_REASON, ARCHIVES_REASON))
            for key in self.skipped
        )
        return bool(self.files or self.unreadable_directories or is_filtered)


class _PendingDirectory(NamedTuple):
    """`repositories` has the common git directory of each enclosing checkout that is being read."""

    prefix: str
    real_path: str
    rules: IgnoreRules
    repositories: tuple[Path, ...] = ()


@contextlib.contextmanager
def list_source(
    source: Source, options: ReadOptions, is_supported: NamePredicate | None = None
) -> Iterator[Listing]:
    """Yield the listing of `source`, sorted by path.

    The files of a git source exist only inside the `with` block. `is_supported` selects files by
    name. The others are counted by extension.
    """
    listing = Listing()
    if options.parser and not is_supported:
        is_supported = _is_supported_with_parser
    is_supported = is_supported or (is_conllu_file if options.reads_words else get_format)
    path_filter = PathFilter(options, source.pattern, listing.skipped, is_supported)
    with contextlib.ExitStack() as stack:
        try:
            if source.kind == "git":
                _list_local_files(
                    source, stack.enter_context(git.fetch_checkout(source)), path_filter, listing
                )
            elif root := _find_root_archive(source):
                listing.files += list_archive_root(*root, path_filter)
            elif source.kind == "bucket":
                _list_bucket_objects(source, path_filter, listing)
            else:
                _list_local_files(source, source.address, path_filter, listing)
        except OSError as error:
            path = error.filename or source.location
            raise UnreachableSourceError(f"{path}: {error.strerror or error}") from None
        if options.parser:
            _select_text_or_trees(listing)
        listing.files.sort()
        listing.unnamed_suffixes = path_filter.unnamed_suffixes
        yield listing


def _is_supported_with_parser(name: str) -> bool:
    return is_text_file(name) or bool(get_format(name))


def _select_text_or_trees(listing: Listing) -> None:
    """Keep only the raw text of a source that is mostly text and has no CoNLL-U, or else none.

    A treebank or a repository may contain a LICENSE.txt, and a text directory an unrelated script.
    """
    paths = [file.path for file in listing.files]
    signs = [1 if is_text_file(path) else -1 for path in paths]
    byte_excess = sum(sign * file.size for sign, file in zip(signs, listing.files, strict=True))
    reads_text = 1 in signs and max(sum(signs), byte_excess) >= 0
    reads_text = reads_text and not any(map(is_conllu_file, paths))
    listing.skipped.update(
        get_unsupported_reason(path) for path in paths if is_text_file(path) != reads_text
    )
    listing.files = [file for file in listing.files if is_text_file(file.path) == reads_text]


def _find_root_archive(source: Source) -> tuple[InputFile, str] | None:
    """Return the archive that is or contains the root of `source`, and the root's path in it."""
    stat_file = cache(_stat_object if source.kind == "bucket" else _stat_local_file)
    parts = split_archive_path(source.address, lambda address: stat_file(address) is not None)
    if parts is None or (status := stat_file(parts[0])) is None:
        return None
    return InputFile(source.name, "", parts[0], *status), parts[1]


def _stat_local_file(address: str) -> tuple[int, str | None] | None:
    return (os.path.getsize(address), None) if os.path.isfile(address) else None


def _stat_object(address: str) -> tuple[int, str | None] | None:
    """Return the size and ETag of the object at `address`, or None if there is none."""
    from treeembed.storage.object_client import connect_object_store, translate_to_os_errors

    bucket, key = split_bucket_url(address)
    with contextlib.suppress(FileNotFoundError), translate_to_os_errors():
        if key:
            metadata = connect_object_store(bucket).head(key)
            return metadata["size"], metadata["e_tag"]
    return None


def _add_archive(archive: InputFile, path_filter: PathFilter, listing: Listing) -> None:
    """Add the members of `archive`, if the source's glob names it."""
    if not path_filter.is_archive_included(archive.path):
        return
    try:
        listing.files += list_archive_file(archive, path_filter)
    except OSError as error:
        cause = f"cannot be read: {error.strerror or error}"
        listing.unreadable_directories[f"{archive.path}/"] = cause


def _list_local_files(source: Source, root: str, path_filter: PathFilter, listing: Listing) -> None:
    if os.path.isfile(root):
        name = escape_path(os.path.basename(root))
        if path_filter.check_file_type(name):
            is_generated = GeneratedAttribute(root).get_value(os.path.realpath(root))
            size = os.path.getsize(root)
            listing.files.append(
                InputFile(source.name, name, root, size, is_named=True, is_generated=is_generated)
            )
        return
    real_root = os.path.realpath(root, strict=True)
    root_directory = _PendingDirectory("", real_root, IgnoreFileRules())
    git_errors: list[str] = []
    if source.kind == "git":
        root_directory = root_directory._replace(rules=NoIgnoreRules())
        listing.commit = git.get_head_commit(Path(root))
    elif (checkout := Checkout.find_enclosing(root)) and (
        checkout_directory := _enter_checkout(root_directory, checkout, git_errors)
    ):
        root_directory = checkout_directory
        listing.commit = git.get_head_commit(checkout.root)
    generated_attribute = GeneratedAttribute(root)
    pending = [(root, root_directory)]
    while pending:
        address, directory = pending.pop()
        prefix = directory.prefix
        try:
            with os.scandir(address) as iterator:
                entries = {entry.name: entry for entry in iterator}
        except OSError as error:
            if not prefix:
                raise
            listing.unreadable_directories[prefix] = f"cannot be read: {error.strerror}"
            continue
        if MARKER_FILE in entries:
            listing.skipped[STORES_REASON] += 1
            continue
        if prefix and path_filter.is_skipped_environment(entries):
            continue
        if prefix and ".git" in entries:
            checkout = Checkout(Path(directory.real_path))
            if checkout.find_common_directory() in directory.repositories:
                listing.skipped["linked worktrees"] += 1
                continue
            directory = _enter_checkout(directory, checkout, git_errors) or directory
        rules = directory.rules
        if ".gitignore" in entries and entries[".gitignore"].is_file(follow_symlinks=False):
            rules = rules.add_ignore_file(directory.real_path)
        is_in_repository = source.kind == "git" or bool(directory.repositories)
        real_prefix = os.path.join(directory.real_path, "")
        for name, entry in entries.items():
            path = prefix + escape_path(name)
            real_path = real_prefix + name
            if entry.is_symlink():
                path_filter.count_skipped(path, "links", os.path.isdir(entry.path))
            elif entry.is_dir():
                if name != ".git" and path_filter.is_directory_included(
                    path, rules.is_ignored(real_path, True)
                ):
                    child = _PendingDirectory(f"{path}/", real_path, rules, directory.repositories)
                    pending.append((entry.path, child))
            elif not entry.is_file():
                path_filter.count_skipped(path, "special files", is_directory=False)
            elif get_archive_suffix(name):
                archive = InputFile(source.name, path, entry.path, _get_file_size(entry))
                _add_archive(archive, path_filter, listing)
            elif path_filter.is_file_included(
                path, rules.is_ignored(real_path, False), is_in_repository
            ):
                file = InputFile(source.name, path, entry.path, _get_file_size(entry))
                is_generated = generated_attribute.get_value(real_path)
                listing.files.append(file._replace(is_generated=is_generated))
    if git_errors:
        _logger.warning(
            "git cannot list the files of %s, so ignore files also apply to tracked files there, "
            "and core.excludesFile is not read: %s",
            format_count(len(git_errors), "checkout"),
            git_errors[0],
        )


def _enter_checkout(
    directory: _PendingDirectory, checkout: Checkout, git_errors: list[str]
) -> _PendingDirectory | None:
    """Return `directory` with the rules of `checkout`, or None if `checkout` ignores it."""
    rules = load_checkout_rules(checkout, directory.real_path, git_errors)
    if rules is None:
        return None
    # A checkout that contains only worktrees has no files that they could duplicate.
    if isinstance(rules, GitFileList) and not rules.has_files:
        return directory._replace(rules=rules)
    repositories = (*directory.repositories, checkout.find_common_directory())
    return directory._replace(rules=rules, repositories=repositories)


def _get_file_size(entry: os.DirEntry[str]) -> int:
    """Return the size in bytes, or 0 on an error, which is reported when the file is read."""
    try:
        return entry.stat().st_size
    except OSError:
        return 0


def _list_bucket_objects(source: Source, path_filter: PathFilter, listing: Listing) -> None:
    from treeembed.storage.object_client import connect_object_store, translate_to_os_errors

    bucket, prefix = split_bucket_url(source.address)
    with translate_to_os_errors():
        objects = [
            metadata for page in connect_object_store(source.address).list() for metadata in page
        ]
        if not objects and path_filter.is_supported(prefix):
            metadata = connect_object_store(bucket).head(prefix)
            name = prefix.rpartition("/")[2]
            listing.files = [
                InputFile(
                    source.name, name, source.address, metadata["size"], metadata["e_tag"], True
                )
            ]
    paths = [metadata["path"] for metadata in objects]
    store_prefixes = tuple(
        path.removesuffix(MARKER_FILE) for path in paths if path.endswith(MARKER_FILE)
    )
    for store_prefix in store_prefixes:
        path_filter.count_skipped(store_prefix.rstrip("/"), STORES_REASON, is_directory=True)
    for path, metadata in zip(paths, objects, strict=True):
        if path.startswith(store_prefixes) or not path_filter.is_parent_reachable(path):
            continue
        address = f"{source.address}/{path}"
        file = InputFile(source.name, path, address, metadata["size"], metadata["e_tag"])
        if get_archive_suffix(path):
            _add_archive(file, path_filter, listing)
        elif path_filter.is_file_included(path):
            listing.files.append(file)
