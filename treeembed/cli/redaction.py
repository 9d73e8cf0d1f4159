"""Removal of the credentials in command-line arguments from messages."""

import os
from collections.abc import Sequence
from pathlib import PurePath

from treeembed.common.urls import redact_argument, redact_credentials


def redact_command_argument(argument: str) -> str:
    """Return `argument` without credentials. The name in `--option=VALUE` is preserved."""
    prefix, value = _split_option(argument)
    return prefix + redact_argument(value)


def redact_message(message: str, arguments: Sequence[str]) -> str:
    """Return `message` without the credentials of `arguments` or of any other URL.

    A password may contain spaces, `@` or `/`, so only the whole argument delimits it.
    """
    for argument in sorted(arguments, key=len, reverse=True):
        value = _split_option(argument)[1]
        redacted = redact_command_argument(value)
        if redacted != value:
            for spelling in _list_spellings(value):
                message = message.replace(spelling, redacted)
    return redact_credentials(message)


def _split_option(argument: str) -> tuple[str, str]:
    name, separator, value = argument.partition("=")
    is_option = name.startswith("--") and name.replace("-", "").isalnum()
    return (name + separator, value) if is_option else ("", argument)


def _list_spellings(value: str) -> list[str]:
    """Return `value` as a message may show it: verbatim, escaped, or normalized as a path."""
    forms = [value, value.rstrip("/"), str(PurePath(value)), os.path.normpath(value)]
    return [spelling for form in forms if len(form) > 2 for spelling in (form, repr(form)[1:-1])]
