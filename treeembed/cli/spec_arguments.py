"""Derives command-line arguments from the fields of a spec."""

import argparse
import types
from collections.abc import Callable, Container, Iterator
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from treeembed.cli.flag_names import POSITIONAL_KEYWORDS, format_flag, translate_keywords
from treeembed.config.base import HelpLayout, Spec
from treeembed.config.specs import HELP_SECTIONS


class _StorePair(argparse.Action):
    """Collects `ROLE=COLUMN` arguments in a dictionary."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        role, _, column = value.partition("=")
        if not column:
            raise argparse.ArgumentError(self, "expected ROLE=COLUMN, as in code=body")
        vars(namespace).setdefault(self.dest, {})[role] = column


def add_spec_arguments(
    parser: argparse.ArgumentParser, spec: type[Spec], omitted: Container[str] = ()
) -> None:
    """Add an argument for each option that `spec` declares, except the `omitted` keywords."""
    # argparse omits an empty section.
    sections: dict[str | None, Any] = {
        section: parser.add_argument_group(section) for section in HELP_SECTIONS
    }
    sections[None] = parser
    for keyword, field in spec.model_fields.items():
        layout = next((item for item in field.metadata if isinstance(item, HelpLayout)), None)
        if layout is None or keyword in omitted:
            continue
        add_argument = sections[layout.section].add_argument
        settings = _get_parsing_settings(field) | {"help": _format_help(field)}
        if layout.metavar:
            settings["metavar"] = layout.metavar
        if keyword in POSITIONAL_KEYWORDS:
            if "choices" not in settings:
                settings.setdefault("metavar", keyword.upper())
            add_argument(keyword, nargs="+" if keyword == "inputs" else None, **settings)
            continue
        add_argument(format_flag(keyword), dest=keyword, required=field.is_required(), **settings)
        if field.default is None and settings.get("action") == "append":
            # None keeps the stored list, so clearing it takes a flag of its own.
            add_argument(
                f"--no-{format_flag(keyword)[2:]}",
                dest=keyword,
                action="store_const",
                const=[],
                help=f"clear the stored values of {format_flag(keyword)}",
            )


def _get_parsing_settings(field: FieldInfo) -> dict[str, Any]:
    """Return the arguments of `add_argument` that parse a value of the type of `field`."""
    members = list(_iter_union_members(field.annotation))
    by_origin = {get_origin(member) or member: get_args(member) for member in members}
    if bool in by_origin:
        return {"action": argparse.BooleanOptionalAction if field.default is None else "store_true"}
    if dict in by_origin:
        return {"action": _StorePair}
    if tuple in by_origin:
        item_types = by_origin[tuple]
        return {"action": "append"} if ... in item_types else {"nargs": len(item_types)}
    if int in by_origin and Literal in by_origin:
        words = by_origin[Literal]
        return {"type": _build_integer_parser(words), "metavar": "|".join(["N", *words])}
    if Literal in by_origin:
        return {"choices": by_origin[Literal]}
    if int in by_origin:
        return {"type": int, "metavar": "N"}
    if float in by_origin:
        return {"type": float, "metavar": "X"}
    return {}


def _iter_union_members(annotation: Any) -> Iterator[Any]:
    origin = get_origin(annotation)
    if origin is Annotated:
        yield from _iter_union_members(get_args(annotation)[0])
    elif origin in (Union, types.UnionType):
        for member in get_args(annotation):
            yield from _iter_union_members(member)
    else:
        yield annotation


def _build_integer_parser(words: tuple[str, ...]) -> Callable[[str], int | str]:
    def parse_integer_or_word(text: str) -> int | str:
        if text in words:
            return text
        try:
            return int(text)
        except ValueError:
            message = f"expected an integer or {words[0]}, got {text!r}"
            raise argparse.ArgumentTypeError(message) from None

    return parse_integer_or_word


def _format_help(field: FieldInfo) -> str:
    description, default = translate_keywords(field.description or ""), field.default
    if field.is_required() or default is False or default in (None, (), {}):
        return description
    if isinstance(default, tuple):
        default = " and ".join(default)
    return f"{description}; default: {default}"
