"""Conversion of a record's column values to text and to valid JSON."""

import json
import math
from collections.abc import Mapping


def format_text(value: object) -> str:
    """Return `value` as text that UTF-8 can encode. JSON allows lone surrogates; UTF-8 does not."""
    # pandas converts a column of integers to floats if it has a null.
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()
    return str(value).encode(errors="replace").decode()


def format_json(columns: Mapping[str, object]) -> str:
    """Return `columns` as strict JSON: NaN is null, and an infinity is a string."""
    return json.dumps(_convert_to_json_value(columns), allow_nan=False)


def _convert_to_json_value(value: object) -> object:
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        if math.isinf(value):
            return "Infinity" if value > 0 else "-Infinity"
        return None if math.isnan(value) else value
    if isinstance(value, Mapping):
        return {format_text(key): _convert_to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json_value(item) for item in value]
    return format_text(value)
