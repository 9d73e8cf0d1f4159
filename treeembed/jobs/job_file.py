"""The model of a job file, whose steps are validated by the commands' specs."""

import difflib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import Field, ValidationError, model_validator

from treeembed.common.errors import TreeembedError
from treeembed.common.urls import redact_credentials
from treeembed.common.yaml_loader import BoundedLoader
from treeembed.config.base import Location, Spec
from treeembed.config.specs import ClonesSpec, CompareSpec, EmbedSpec, IndexSpec, Profile, TrainSpec
from treeembed.jobs.commands import STEP_SPECS, StepSpec
from treeembed.readers.chunks import open_text, require_text

DEFAULT_JOB_NAME = "job"
_MAX_NAME_LENGTH = 60


class Step(Spec):
    """One command. `save` writes its results as JSONL, or as SARIF if it ends in `.sarif`."""

    embed: EmbedSpec | None = None
    index: IndexSpec | None = None
    clones: ClonesSpec | None = None
    compare: CompareSpec | None = None
    train: TrainSpec | None = None
    save: Location | None = None

    @property
    def command(self) -> str:
        return next(name for name in STEP_SPECS if getattr(self, name))

    @property
    def spec(self) -> StepSpec:
        return getattr(self, self.command)

    @property
    def save_format(self) -> str:
        return "sarif" if (self.save or "").lower().endswith(".sarif") else "jsonl"

    def _require_one_command(self) -> None:
        if sum(getattr(self, name) is not None for name in STEP_SPECS) != 1:
            raise ValueError(f"expected one of {', '.join(STEP_SPECS)}; several go under steps")
        if self.save_format == "sarif" and (self.clones is None or self.clones.dedup):
            raise ValueError("only clones can be saved as SARIF")

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        self._require_one_command()
        return self


class Metrics(Spec):
    """The targets of a job's final metrics: a node exporter's text file, or a Pushgateway.

    The Pushgateway's URL must not contain credentials.
    """

    file: str | None = Field(default=None, pattern=r"^[^:]+$")
    pushgateway: str | None = Field(default=None, pattern=r"^https?://[^@\s]+$")


class Job(Step):
    """A treeembed job: one command, or `steps` to run in order. `name` labels its metrics."""

    name: str | None = Field(
        default=None, pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=_MAX_NAME_LENGTH
    )
    steps: list[Step] | None = Field(default=None, min_length=1)
    metrics: Metrics = Metrics()

    @property
    def resolved_steps(self) -> list[Step]:
        """`steps`, or the job's single command as a step."""
        return self.steps or [Step(**{key: getattr(self, key) for key in Step.model_fields})]

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.steps is None:
            self._require_one_command()
        elif key := next((key for key in Step.model_fields if getattr(self, key)), None):
            raise ValueError(f"{key} belongs in one of the steps")
        return self


def read_job(path: Path) -> Job:
    """Parse the job file at `path`. The job's `name` defaults to the file's stem.

    Raises:
        TreeembedError: The file is invalid. The message has the first error and its line.
    """
    try:
        with open_text(path.open("rb")) as stream:
            text = stream.read()
        require_text(text)
        document, values = yaml.compose(text, BoundedLoader), yaml.load(text, BoundedLoader)
    except OSError as error:
        raise TreeembedError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise TreeembedError(f"{path}:{line}: {error.problem}") from None
    except (yaml.YAMLError, TreeembedError, ValueError) as error:
        raise TreeembedError(f"{path}: {str(error).splitlines()[0]}") from None
    if document is None or not isinstance(values, dict):
        raise TreeembedError(f"{path}:1: expected a key such as `index:` or `steps:`")
    _require_unique_keys(document, path, set())
    try:
        job = Job.model_validate(values)
    except ValidationError as error:
        message = f"{path}:{_format_first_error(error, document)}"
        raise TreeembedError(redact_credentials(message)) from None
    file_name = re.sub(r"[^A-Za-z0-9._-]+", "-", path.stem).strip("._-")[:_MAX_NAME_LENGTH]
    return job.model_copy(update={"name": job.name or file_name or DEFAULT_JOB_NAME})


def _require_unique_keys(node: yaml.Node, path: Path, visited_ids: set[int]) -> None:
    """Raise for a duplicate key, of which PyYAML would silently keep the last value."""
    if isinstance(node, yaml.ScalarNode) or id(node) in visited_ids:
        return
    visited_ids.add(id(node))
    keys = set()
    for child in node.value:
        if isinstance(node, yaml.MappingNode):
            key, child = child
            if key.value in keys:
                raise TreeembedError(f"{path}:{key.start_mark.line + 1}: duplicate key {key.value}")
            keys.add(key.value)
        _require_unique_keys(child, path, visited_ids)


def _format_first_error(error: ValidationError, document: yaml.Node) -> str:
    """Prefer an unknown key, because a misspelt key also causes a missing one."""

    def get_priority(details: Any) -> tuple[bool, int, int]:
        line, keys = _locate_node(document, details["loc"])
        return details["type"] != "extra_forbidden", -len(keys), line

    details = min(error.errors(), key=get_priority)
    line, keys = _locate_node(document, details["loc"])
    if details["type"] == "extra_forbidden":
        return f"{line}: {_describe_unknown_key(str(details['loc'][-1]), keys[:-1])}"
    message = details["msg"].removeprefix("Value error, ")
    if details["type"] == "missing" and isinstance(details["loc"][-1], str):
        message = f"the key {details['loc'][-1]} is missing"
    return ": ".join([str(line), *keys[-1:], message])


def _describe_unknown_key(key: str, parent_keys: list[str]) -> str:
    models: dict[str, type[Spec]] = {
        **STEP_SPECS,
        "steps": Step,
        "metrics": Metrics,
        "profile": Profile,
    }
    model = models.get(parent_keys[-1], Job) if parent_keys else Job
    suggestions = difflib.get_close_matches(key, model.model_fields, 1)
    return f"unknown key {key}" + (f"; did you mean {suggestions[0]}?" if suggestions else "")


def _locate_node(node: yaml.Node, location: Sequence[int | str]) -> tuple[int, list[str]]:
    """Follow `location` as far as it exists. Return the line, and the keys that were followed."""
    line_index, keys = node.start_mark.line, []
    for part in location:
        if isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
            node = node.value[part]
            line_index = node.start_mark.line
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == str(part):
                    line_index, node = key.start_mark.line, value
                    keys.append(key.value)
    return line_index + 1, keys
