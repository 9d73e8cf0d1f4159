"""URL detection and parsing, and redaction of credentials from stores and messages."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from treeembed.common.errors import TreeembedError

_OBJECT_URL_SCHEME = re.compile(r"(s3|gs|az)://", re.IGNORECASE)
_GIT_URL_PREFIX = re.compile(r"(git\+)?(https?|ssh|git|file)://|[\w.-]+@[\w.-]+:", re.IGNORECASE)
_URL = re.compile(r"(.*?://)([^/?#]*)(.*)", re.DOTALL)
_HOST_AND_PORT = re.compile(r"(\[[^\]]*\]|[\w.-]*)(:[0-9]+)?")
_QUERY = re.compile(r"\?[^#]*=[^#]*")
_BUCKET_QUERY = re.compile(r"\?[\w-]+=.*", re.DOTALL)
# `USER:PASSWORD@HOST`, `TOKEN@HOST.TLD/PATH` and `USER@DOMAIN:PASSWORD@HOST/PATH`. None of them
# matches the scp syntax `git@HOST:OWNER/REPOSITORY@REVISION`.
_SCHEMELESS_CREDENTIALS = re.compile(
    r"[^/:@]*:(?!//).*@(?=[\w\[])"
    r"|[^/:@]+@(?=[\w.-]+\.[a-zA-Z]+/)"
    r"|[^/:@]+@[^/:@]+:[^/]*(?<!\.git)@(?=[^/@]+/)",
    re.DOTALL,
)
_ARGUMENT_PREFIX = re.compile(r"(--[\w-]+=)?([\w./-]+=(?![=@]))?@?")
# A password may contain spaces, so in a message a URL extends to the next separator or URL.
_URL_IN_TEXT = re.compile(r"\w+://(?:(?!: |\s['\"]?[\w+]+://).)*")
_QUERY_IN_TEXT = re.compile(r"(://[^\s?]*)\?[^\s'\"#]*=[^\s'\"#]*")
_PASSWORD_IN_TEXT = re.compile(r"(?<![^\s'\"=])[\w.%+-]+:(?!//)\S+@(?=[\w\[])")


class UrlParts(NamedTuple):
    """`scheme` ends with `://`. `path` includes the query and the fragment."""

    scheme: str
    userinfo: str
    host: str
    path: str


def is_object_url(location: str) -> bool:
    return bool(_OBJECT_URL_SCHEME.match(location))


def is_git_url(location: str) -> bool:
    return bool(_GIT_URL_PREFIX.match(location))


def split_url(url: str) -> UrlParts | None:
    """Split `url`, or return None if it has no scheme. `userinfo` may contain `@` and spaces."""
    match = _URL.fullmatch(url)
    if match is None:
        return None
    userinfo, _, host = match[2].rpartition("@")
    return UrlParts(match[1], userinfo, host, match[3])


def split_bucket_url(url: str) -> tuple[str, str]:
    """Return the URL of the bucket and the key, in which `#`, `?` and `%` are literal."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return f"{scheme}://{bucket}", key


def _is_ambiguous(url: UrlParts) -> bool:
    """Return True if an `@` in `url.path` may end a password instead of starting a revision."""
    repository, separator, revision = url.path.partition("@")
    if not separator or not (url.userinfo or url.host):
        return False
    has_colon = ":" in url.userinfo + url.host.rpartition("]")[2]
    if _OBJECT_URL_SCHEME.search(url.scheme):
        return has_colon
    host = _HOST_AND_PORT.fullmatch(url.host)
    if host is None or not repository.startswith("/"):
        return True
    if repository.endswith(".git"):
        return False
    is_qualified_host = host[1] == "localhost" or "." in host[1] or "[" in host[1]
    if "/" in revision or ":" in revision:
        return has_colon or not is_qualified_host
    return has_colon and not is_qualified_host and repository.count("/") == 1


def require_unambiguous_url(url: str) -> None:
    """Raise if the password in `url` is indistinguishable from its path. The error omits `url`."""
    parts = split_url(url)
    if parts and _is_ambiguous(parts):
        raise TreeembedError(
            "a URL is ambiguous: the text before its @ may be a password or a path; in a password "
            "write /, # and ? as %2F, %23 and %3F, and write a revision as URL#REVISION"
        )


def has_schemeless_credentials(text: str) -> bool:
    """Return True if `text` has a form such as `USER:PASSWORD@HOST/PATH`."""
    return bool(_SCHEMELESS_CREDENTIALS.match(text))


def _remove_userinfo(url: str) -> str:
    parts = split_url(url)
    if parts is None:
        return url
    if _is_ambiguous(parts):
        return parts.scheme + parts.path.rpartition("@")[2]
    return parts.scheme + parts.host + parts.path


def redact_credentials(text: str) -> str:
    """Remove the user, the password and the query from every URL in a message."""
    text = _URL_IN_TEXT.sub(lambda match: _remove_userinfo(match[0]), text)
    return _PASSWORD_IN_TEXT.sub("", _QUERY_IN_TEXT.sub(r"\1", text))


def redact_argument(text: str) -> str:
    """Remove the user, the password and the query from one command-line argument.

    `text` may be a URL with or without a scheme, after `--option=`, `NAME=` or `@`. Unlike in
    `redact_credentials`, the password may contain any character.
    """
    prefix_match = _ARGUMENT_PREFIX.match(text)
    prefix = prefix_match[0] if prefix_match else ""
    value = text.removeprefix(prefix)
    if credentials := _SCHEMELESS_CREDENTIALS.match(value):
        return prefix + _QUERY.sub("", value[credentials.end() :])
    if "://" not in value and not is_git_url(value):
        return text
    query = _BUCKET_QUERY if is_object_url(value) else _QUERY
    return prefix + query.sub("", _remove_userinfo(value))


def expand_path(text: str | os.PathLike[str]) -> Path:
    """Expand `~`. Unlike `Path.expanduser`, leave an unknown user name unchanged."""
    return Path(os.path.expanduser(text))
