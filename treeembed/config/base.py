"""The base class of the specs, and the declaration of their options."""

import os
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from treeembed.common.errors import TreeembedError


@dataclass(frozen=True)
class HelpLayout:
    """An option's placeholder and section in `--help`."""

    metavar: str | tuple[str, ...] | None
    section: str | None


def declare_option(
    default: Any,
    description: str,
    metavar: str | tuple[str, ...] | None = None,
    section: str | None = None,
    **constraints: Any,
) -> Any:
    """Return a field that is a keyword, a job key and a command-line flag.

    Args:
        default: The default value, or `...` for a required option.
        description: The text in `--help` and in the job schema. `--help` appends `default`.
        metavar: The value's placeholder in `--help`, if its type does not imply one.
        section: The heading in `--help`.
        constraints: Arguments of `pydantic.Field`, such as `ge`.
    """
    field = Field(default, description=description, **constraints)
    field.metadata.append(HelpLayout(metavar, section))
    return field


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def validate_options(cls, **options: Any) -> Self:
        """Return the spec, or raise `TreeembedError` that names the first invalid keyword."""
        try:
            return cls(**options)
        except ValidationError as error:
            details = error.errors()[0]
            if details["type"] == "value_error" and "`" in details["msg"]:
                raise TreeembedError(details["msg"].removeprefix("Value error, ")) from None
            # The location also lists the branches of unions, which the caller did not write.
            keyword, *nested_keys = details["loc"]
            value = options.get(str(keyword))
            keys = "".join(
                f".{key}" for key in nested_keys if isinstance(value, dict) and key in value
            )
            raise TreeembedError(f"`{keyword}`{keys}: {details['msg']}") from None

    def is_default(self, keyword: str) -> bool:
        return getattr(self, keyword) == type(self).model_fields[keyword].default


def _convert_path_to_string(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else value


def _convert_to_inputs(value: Any) -> Any:
    if isinstance(value, dict):
        return [f"{name}={_convert_path_to_string(location)}" for name, location in value.items()]
    return wrap_in_list(value)


Location = Annotated[str, BeforeValidator(_convert_path_to_string), Field(min_length=1)]
Inputs = Annotated[
    list[Location],
    Field(min_length=1),
    BeforeValidator(_convert_to_inputs, str | list[str] | dict[str, str]),
]
StringTuple = Annotated[tuple[str, ...], BeforeValidator(wrap_in_list, str | list[str])]
