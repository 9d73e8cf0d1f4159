"""Translation of the keywords in a message into command-line flags.

Messages name an option as a Python caller or a job file writes it, in backticks.
"""

import functools
import re

POSITIONAL_KEYWORDS = frozenset({"inputs", "family", "treebank", "probe"})
_KEYWORD = re.compile(r"`([a-z_]+)(?:=([^`]+))?`")
_IRREGULAR_FLAGS = {
    "k": "-k",
    "columns": "--column",
    "models": "--model",
    "sentences": "--sentence",
}


def format_flag(keyword: str) -> str:
    """Return the command-line flag of the option `keyword`."""
    return _IRREGULAR_FLAGS.get(keyword) or f"--{keyword.replace('_', '-')}"


def translate_keywords(message: str) -> str:
    """Replace `name`, `name=True`, `name=False` and `name=value` in `message` with flags."""
    return _KEYWORD.sub(_format_option, message)


def _format_option(match: re.Match[str]) -> str:
    keyword, value = match.groups()
    if keyword not in _get_flag_keywords():
        return match[0]
    flag = format_flag(keyword)
    if value == "False":
        return f"--no-{flag[2:]}"
    if value in (None, "True"):
        return flag
    return f"{flag} " + value.strip("\"'")


@functools.cache
def _get_flag_keywords() -> set[str]:
    from treeembed.config import base, specs

    keywords = {"verify"}
    for value in vars(specs).values():
        if isinstance(value, type) and issubclass(value, base.Spec) and value is not specs.Profile:
            keywords.update(value.model_fields)
    return keywords - POSITIONAL_KEYWORDS
