"""Parsing of input arguments into named sources."""

import glob
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from treeembed.common.errors import TreeembedError
from treeembed.common.urls import (
    expand_path,
    has_schemeless_credentials,
    is_git_url,
    is_object_url,
    redact_argument,
    require_unambiguous_url,
)
from treeembed.readers.archive_paths import get_archive_suffix, split_archive_path
from treeembed.readers.chunks import open_text

_NAMED_INPUT = re.compile(r"([^=:*?\n]+)=(.+)", re.DOTALL)
_WILDCARD = re.compile(r"[*?\[]")
# A revision follows `#`, or an `@` in the repository's path.
_URL_WITH_REVISION = re.compile(r"(.+?)#(.+)|((?:[^/]*://[^/]*/|[^/]*@[^/:]*:)[^@?]+)@(.+)")


@dataclass(frozen=True)
class Source:
    """A local path, an object storage prefix or a git repository.

    Attributes:
        name: The name that identifies the source in a store.
        kind: How the source is accessed.
        address: A path or URL. It may contain credentials, so store and display `location` instead.
            It may continue inside an archive.
        pattern: A glob, relative to `address`.
        revision: A git branch, tag or commit.
        is_named: Whether the user specified `name`, as in `NAME=INPUT`.
        argument: The input argument that specified this source, directly or as an `@FILE` list.
    """

    name: str
    kind: Literal["local", "bucket", "git"]
    address: str = field(repr=False)
    pattern: str | None = None
    revision: str | None = None
    is_named: bool = False
    argument: str = ""

    @property
    def location(self) -> str:
        if self.kind == "git":
            return redact_argument(self.address).removesuffix("/").removesuffix(".git")
        return escape_path(f"{self.address}/{self.pattern}" if self.pattern else self.address)


def parse_sources(inputs: Sequence[str]) -> list[Source]:
    """Parse `[NAME=]INPUT` arguments. `@FILE` expands to the inputs on the lines of FILE."""
    sources: dict[str, Source] = {}
    for argument in inputs:
        for text, base_directory in expand_input_list(argument):
            source = parse_source(text, base_directory)
            is_url = text == argument and source.kind != "local"
            source = replace(source, argument=redact_argument(argument) if is_url else argument)
            existing = sources.setdefault(source.name, source)
            if (existing.location, existing.revision) != (source.location, source.revision):
                raise TreeembedError(
                    f"{existing.location} and {source.location} would both be named "
                    f'"{source.name}"; name them with NAME=INPUT, or specify their common parent '
                    "directory"
                )
    return list(sources.values())


def expand_input_list(argument: str) -> Iterator[tuple[str, Path]]:
    """Yield each input that `argument` expands to, with the directory that it is relative to."""
    if not argument.startswith("@") or os.path.exists(argument):
        yield argument, Path()
        return
    _reject_url_as_list(argument, Path())
    list_path = expand_path(argument[1:])
    try:
        with open_text(list_path.open("rb")) as stream:
            lines = [line for line in map(str.strip, stream) if line and not line.startswith("#")]
    except OSError as error:
        raise TreeembedError(f"{list_path}: {error.strerror}") from None
    if not lines or "\0" in lines[0]:
        raise TreeembedError(f"{list_path} must be UTF-8 text with an input on each line")
    yield from ((line, list_path.parent) for line in lines)


def _reject_url_as_list(argument: str, base_directory: Path) -> None:
    if redact_argument(argument) != argument and not os.path.exists(base_directory / argument[1:]):
        raise TreeembedError(f"{redact_argument(argument)}: @FILE requires a local file")


def parse_source(text: str, base_directory: Path = Path()) -> Source:
    match = _NAMED_INPUT.fullmatch(text)
    # `lang=en/part.parquet` and `lang=*/*` are paths if such a directory exists.
    first_component = os.path.expanduser(f"{match[1]}={match[2].split('/')[0]}") if match else ""
    if (
        match
        and not os.path.lexists(base_directory / first_component)
        and not glob.glob(first_component, root_dir=base_directory)
    ):
        return replace(
            _parse_location(match[2], base_directory), name=escape_path(match[1]), is_named=True
        )
    return _parse_location(text, base_directory)


def resolve_input(text: str, base_directory: Path) -> str:
    """Return the input `text` with its local path made absolute against `base_directory`."""
    if text.startswith("@") and not os.path.exists(base_directory / text):
        _reject_url_as_list(text, base_directory)
        return f"@{os.path.abspath(base_directory / os.path.expanduser(text[1:]))}"
    source = parse_source(text, base_directory)
    if source.kind != "local":
        return text
    path = os.path.join(source.address, source.pattern) if source.pattern else source.address
    return f"{text.partition('=')[0]}={path}" if source.is_named else path


def _parse_location(text: str, base_directory: Path) -> Source:
    if not text:
        raise TreeembedError("an input is empty")
    require_unambiguous_url(text)
    path = os.path.expanduser(text)
    if has_schemeless_credentials(text) and not (
        os.path.lexists(base_directory / path)
        or glob.glob(path, root_dir=base_directory, recursive=True)
    ):
        raise TreeembedError(
            f"{redact_argument(text)} (user and password omitted) is not an existing path; "
            "a git URL with credentials requires a scheme, such as https://"
        )
    if is_git_url(text):
        match = _URL_WITH_REVISION.fullmatch(text)
        url, revision = (match[1] or match[3], match[2] or match[4]) if match else (text, None)
        source = Source("", "git", url.removeprefix("git+"), revision=revision)
        return replace(source, name="/".join(re.split("[/:]+", source.location)[-2:]))
    if is_object_url(text):
        if redact_argument(text) != text:
            raise TreeembedError("pass object storage credentials through the environment")
        root, pattern = _split_glob(text.rstrip("/"))
        return Source(_derive_name(root, pattern), "bucket", root, pattern)
    if "://" in text:
        raise TreeembedError(
            f"{redact_argument(text)} is neither a git URL nor s3://, gs:// or az://"
        )
    root = path
    pattern = None
    if not os.path.lexists(base_directory / root):
        root, pattern = _split_glob(root.rstrip("/") if _is_in_archive(root) else root)
    root = os.path.abspath(base_directory / root)
    return Source(escape_path(_derive_name(root, pattern)), "local", root, pattern)


def _derive_name(root: str, pattern: str | None) -> str:
    """Return the last component of `root`, or of a glob inside an archive that has no wildcard.

    `release.tgz/*/UD_English-EWT` is thus named after the treebank, as its directory would be.
    """
    components = [root.rpartition("/")[2] or root]
    if pattern and get_archive_suffix(components[0]) and not os.path.isdir(root):
        components += [part for part in pattern.split("/") if not _WILDCARD.search(part)]
    return components[-1]


def _is_in_archive(path: str) -> bool:
    return any(map(get_archive_suffix, path.split("/")[:-1]))


def _split_glob(text: str) -> tuple[str, str | None]:
    """Split `text` into a root and a glob, at the last slash before the first wildcard.

    Wildcard characters in the path of an existing directory or archive are literal.
    """
    slash_indices = (match.start() for match in re.finditer("/", text))
    existing_prefix_length = max(
        (slash_index for slash_index in slash_indices if os.path.exists(text[:slash_index])),
        default=0,
    )
    wildcard = _WILDCARD.search(text, existing_prefix_length)
    if wildcard is None:
        return text, None
    slash_index = text.rfind("/", 0, wildcard.start())
    return text[: max(slash_index, 1)] if slash_index >= 0 else ".", text[slash_index + 1 :]


def escape_path(path: str) -> str:
    """Return `path` with backslash escapes for the bytes that are not valid UTF-8."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def require_sources_exist(
    sources: Sequence[Source], stored_sources: Collection[tuple[str, str]] = ()
) -> None:
    """Raise TreeembedError if a local source does not exist.

    Sources from an `@FILE` list are exempt, as are those whose (name, location) is in
    `stored_sources`.
    """
    for source in sources:
        is_listed = source.argument.startswith("@")
        is_missing = source.kind == "local" and not (
            os.path.exists(source.address) or split_archive_path(source.address)
        )
        if is_missing and not is_listed and (source.name, source.location) not in stored_sources:
            raise TreeembedError(f"{source.argument}: no such file or directory")
