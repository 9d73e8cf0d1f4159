"""Text formatting that the reports share."""

import re
from collections.abc import Mapping

# The prefix of a skip reason that ends with a file extension.
UNSUPPORTED_TYPE_PREFIX = "files of type "
_MAX_REASON_COUNT = 12
_MAX_EXTENSION_COUNT = 6
_MAX_REASON_LENGTH = 60
# Input text must not inject terminal escape sequences or bidirectional overrides.
_CONTROL_CHARACTERS = re.compile(
    "[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def escape_control_characters(text: str) -> str:
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_skipped(counts: Mapping[str, int]) -> str:
    """Format the counts of skipped input, keyed by reason, as one line of bounded length."""
    reasons = {}
    extensions = {}
    for reason, count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        if count and reason.startswith(UNSUPPORTED_TYPE_PREFIX):
            extensions[reason.removeprefix(UNSUPPORTED_TYPE_PREFIX)] = count
        elif count:
            reasons[reason] = count
    # Record languages are unbounded in number, and must not displace the other reasons.
    reasons = dict(sorted(reasons.items(), key=lambda item: item[0].startswith("records in ")))
    parts = [_format_counts(reasons, _MAX_REASON_COUNT)] if reasons else []
    if extensions:
        # Compressed files come first, because one of them may contain an entire corpus.
        by_priority = dict(sorted(extensions.items(), key=lambda item: item[0].count(".") < 2))
        details = _format_counts(by_priority, _MAX_EXTENSION_COUNT)
        parts.append(f"files of unsupported types {sum(extensions.values()):,} ({details})")
    return f"skipped: {', '.join(parts)}"


def _format_counts(counts: Mapping[str, int], max_entries: int) -> str:
    entries = list(counts.items())
    if len(entries) > max_entries:
        entries[max_entries:] = [("other", sum(count for _, count in entries[max_entries:]))]
    return ", ".join(
        f"{escape_control_characters(key)[:_MAX_REASON_LENGTH]} {count:,}" for key, count in entries
    )


def format_duration(seconds: float) -> str:
    hours, minutes = divmod(max(1, round(seconds / 60)), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def format_similarity(similarity: float) -> str:
    """Format `similarity` with two decimals. A value below 1 is never rounded up to 1.00."""
    return f"{similarity if similarity == 1 else min(similarity, 0.99):.2f}"
