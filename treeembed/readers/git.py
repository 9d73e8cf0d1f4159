"""Running git commands, and fetching remote repositories with git's credential handling."""

import base64
import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from treeembed.common.errors import UnreachableSourceError
from treeembed.common.subprocesses import run_process
from treeembed.common.urls import UrlParts, redact_credentials, split_url
from treeembed.readers.sources import Source, escape_path

GIT_TIMEOUT_SECONDS = 1800
_COMMIT_HASH = re.compile(r"[0-9a-f]{40}")
# Git sets these for hooks. If inherited, they would redirect commands to the hook's repository.
_REPOSITORY_VARIABLES = frozenset(
    {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"}
)
_NO_CONFIGURED_COMMANDS = (
    *("-c", "core.hooksPath=/dev/null"),
    *("-c", "core.fsmonitor="),
    *("-c", "maintenance.auto=false"),
)
# `printf` is a shell builtin, so the values appear in no process's arguments.
_CREDENTIAL_HELPER = (
    r"""!f() { if test "$1" = get; then printf 'username=%s\npassword=%s\n' """
    r""""$TREEEMBED_GIT_USER" "$TREEEMBED_GIT_PASSWORD"; fi; }; f"""
)
# Without this, git reads the configuration of the repository around the working directory.
_NO_REPOSITORY = {"GIT_DIR": os.devnull}
_ERROR_HINTS = {
    "remote ref": "; specify a branch, a tag or a commit's full hash",
    "dubious ownership": "; if you trust it, add it to git's safe.directory setting",
}
GitConfig = Sequence[tuple[str, str]]


def run_git(
    *arguments: str,
    source: Source | None = None,
    index_file: str | None = None,
    stdin_text: str = "",
    config: GitConfig = (),
    variables: Mapping[str, str] | None = None,
    success_codes: Sequence[int] = (0,),
) -> str:
    """Run git without hooks or fsmonitor, and return its standard output.

    `index_file` replaces the repository's index. `config` and `variables` are passed in the
    environment, which other users cannot read. Errors name the location of `source`.
    """
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in _REPOSITORY_VARIABLES and not name.endswith("_PATHSPECS")
    }
    environment |= {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1", "LANGUAGE": "en"}
    environment |= {"GIT_INDEX_FILE": index_file} if index_file else {}
    environment |= variables or {}
    for key, value in config:
        count = int(environment.get("GIT_CONFIG_COUNT") or 0)
        environment[f"GIT_CONFIG_KEY_{count}"] = key
        environment[f"GIT_CONFIG_VALUE_{count}"] = value
        environment["GIT_CONFIG_COUNT"] = str(count + 1)
    location = source.location if source else "git"
    command = ["git", *_NO_CONFIGURED_COMMANDS, *arguments]
    try:
        result = run_process(command, environment, stdin_text, GIT_TIMEOUT_SECONDS)
    except FileNotFoundError:
        raise UnreachableSourceError(f"{location}: git is not installed") from None
    except subprocess.TimeoutExpired:
        raise UnreachableSourceError(
            f"{location}: git timed out after {GIT_TIMEOUT_SECONDS} s"
        ) from None
    if result.returncode not in success_codes:
        error_lines = [
            line for line in result.stderr.splitlines() if line.startswith(("fatal", "error"))
        ]
        cause = redact_credentials(escape_path((error_lines or ["git failed"])[0]))
        hint = next((hint for substring, hint in _ERROR_HINTS.items() if substring in cause), "")
        raise UnreachableSourceError(f"{location}: {cause}{hint}")
    return result.stdout


def build_filter_overrides(repository: str) -> GitConfig:
    """Return the settings that disable every filter driver configured for `repository`."""
    keys = run_git("-C", repository, "config", "-z", "--list", "--name-only").split("\0")
    drivers = {key.rpartition(".")[0] for key in keys if key.startswith("filter.")}
    overrides = {"clean": "", "smudge": "", "process": "", "required": "false"}
    return [(f"{driver}.{key}", value) for driver in drivers for key, value in overrides.items()]


def _rewrite_url(source: Source) -> str:
    """Apply the user's longest matching `insteadOf` rule, which may match or add credentials."""
    command = ("config", "-z", "--get-regexp", r"^url\..*\.insteadof$")
    output = run_git(*command, source=source, variables=_NO_REPOSITORY, success_codes=(0, 1))
    rules = [entry.partition("\n")[::2] for entry in output.split("\0")[:-1]]
    matches = [(key, prefix) for key, prefix in rules if source.address.startswith(prefix)]
    key, prefix = max(matches, key=lambda rule: len(rule[1]), default=("", ""))
    return key.removeprefix("url.").removesuffix(".insteadof") + source.address.removeprefix(prefix)


def _remove_credentials(url: UrlParts) -> str:
    """Return `url` as text, without its user and password, except for the login name of ssh."""
    scheme = url.scheme.lower()
    user = url.userinfo.partition(":")[0]
    login = f"{user}@" if user and "ssh" in scheme else ""
    return f"{scheme}{login}{url.host}{url.path}"


def _build_authentication_config(scope: str, user: str, password: str) -> GitConfig:
    """Return the settings that send the credentials to the server at `scope`, and to no other."""
    if user:
        # The empty value removes the user's helpers, which would save the password.
        return [("credential.helper", ""), (f"credential.{scope}.helper", _CREDENTIAL_HELPER)]
    # Git discards a helper's answer that has an empty user name.
    token = base64.b64encode(os.fsencode(f":{password}")).decode()
    return [
        (f"http.{scope}.extraHeader", f"Authorization: Basic {token}"),
        (f"http.{scope}.followRedirects", "false"),
    ]


def _run_on_remote(source: Source, command: Sequence[str], *revisions: str) -> str:
    """Run `git COMMAND -- URL REVISIONS`, with the credentials of the URL in the environment.

    The command has a repository only if `command` names it with `--git-dir`.
    """
    address = _rewrite_url(source)
    parts = split_url(address)
    url = _remove_credentials(parts) if parts else address

    def run_with_config(config: GitConfig, **variables: str) -> str:
        # The URL is already rewritten, and this longest possible match prevents a second rewrite.
        config = [(f"url.{url}.insteadOf", url), *config]
        arguments = (*command, "--", url, *revisions)
        return run_git(
            *arguments, source=source, config=config, variables=_NO_REPOSITORY | variables
        )

    if parts is None or not url.startswith(("http://", "https://")):
        return run_with_config([])
    if "?" in parts.path:
        raise UnreachableSourceError(
            f"{source.location}: a git URL cannot have a query, which git would expose in the "
            "process list; pass a token as https://USER:TOKEN@HOST/PATH"
        )
    if not parts.userinfo:
        return run_with_config([])
    user, has_password, password = (
        unquote(text, errors="surrogateescape") for text in parts.userinfo.partition(":")
    )
    if re.search(r"[\0\r\n]", user + password):
        raise UnreachableSourceError(
            f"{source.location}: the credentials contain a line break or NUL"
        )
    scope = parts.scheme.lower() + parts.host
    try:
        config = _build_authentication_config(scope, user, password)
        return run_with_config(config, TREEEMBED_GIT_USER=user, TREEEMBED_GIT_PASSWORD=password)
    except UnreachableSourceError as error:
        if has_password or "Authentication failed" not in str(error):
            raise
        authentication_error = error
    # The user name is not a token, so the user's credential helpers may have its password.
    try:
        return run_with_config([(f"credential.{scope}.username", user)])
    except UnreachableSourceError as error:
        # Git's message about a missing password includes the user name.
        raise (authentication_error if "could not read" in str(error) else error) from None


def get_head_commit(repository: Path) -> str | None:
    with contextlib.suppress(UnreachableSourceError):
        return run_git("-C", str(repository), "rev-parse", "--verify", "HEAD").strip()
    return None


def resolve_remote_commit(source: Source) -> str | None:
    """Return the commit that `source.revision` currently resolves to, without fetching it."""
    revision = source.revision or "HEAD"
    if _COMMIT_HASH.fullmatch(revision):
        return revision
    output = _run_on_remote(source, ["ls-remote"], revision, f"{revision}^{{}}")
    commits = {name: commit for commit, name in map(str.split, output.splitlines())}
    prefixes = ("", "refs/", "refs/tags/", "refs/heads/")
    ref_names = [
        f"{prefix}{revision}{peel_suffix}" for prefix in prefixes for peel_suffix in ("^{}", "")
    ]
    return next((commits[name] for name in ref_names if name in commits), None)


@contextlib.contextmanager
def fetch_checkout(source: Source) -> Iterator[str]:
    """Fetch one commit, without history, and yield the temporary directory that contains it."""
    with tempfile.TemporaryDirectory(prefix="treeembed-") as directory:
        run_git("init", "-q", "--template=", directory, source=source)
        fetch_command = (f"--git-dir={directory}/.git", "fetch", "-q", "--depth=1", "--no-tags")
        _run_on_remote(source, fetch_command, source.revision or "HEAD")
        config = build_filter_overrides(directory)
        run_git("-C", directory, "checkout", "-q", "FETCH_HEAD", source=source, config=config)
        yield directory
