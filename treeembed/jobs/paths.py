"""Resolves the paths in a job, which are relative to its file's directory."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from treeembed.config.defaults import FEATURES_MODEL
from treeembed.jobs.job_file import Job, Step
from treeembed.models.config import list_shipped_models
from treeembed.readers.sources import resolve_input

INPUT_KEYS = ("inputs", "against")
_PATH_KEYS = ("out", "against", "baseline", "report", "profile", "metadata", "model", "init")


def resolve_path(base_directory: Path, key: str, text: str) -> str:
    """Return `text`, the value of the job key `key`, as an absolute path or input."""
    if key in INPUT_KEYS:
        return resolve_input(text, base_directory)
    return os.path.abspath(base_directory / os.path.expanduser(text))


def resolve_job_paths(
    job: Job, base_directory: Path, map_path: Callable[[str, str], str] | None = None
) -> Job:
    """Return `job` as steps, with each input and local path replaced by `map_path(key, path)`.

    The default `map_path` resolves the path against `base_directory`.
    """
    map_path = map_path or partial(resolve_path, base_directory)

    def map_value(key: str, value: object) -> object:
        is_local = isinstance(value, str) and "://" not in value
        is_model_name = key in ("model", "init") and value in (
            *list_shipped_models(),
            FEATURES_MODEL,
        )
        return map_path(key, str(value)) if is_local and not is_model_name else value

    def map_step(step: Step) -> Step:
        spec = step.spec
        values = {
            key: map_value(key, getattr(spec, key))
            for key in _PATH_KEYS
            if getattr(spec, key, None)
        }
        values["inputs"] = [map_path("inputs", text) for text in spec.inputs]
        parser_kind, _, model = (getattr(spec, "parser", None) or "").partition(":")
        # A bare name is one of spaCy's installed models, unless a directory has that name.
        is_directory = bool(model) and (base_directory / model).is_dir()
        if model and (parser_kind == "udpipe" or os.sep in model or is_directory):
            values["parser"] = f"{parser_kind}:{map_path('parser', model)}"
        return step.model_copy(
            update={
                step.command: spec.model_copy(update=values),
                "save": map_value("save", step.save),
            }
        )

    metrics = job.metrics.model_copy(update={"file": map_value("file", job.metrics.file)})
    return Job(name=job.name, steps=list(map(map_step, job.resolved_steps)), metrics=metrics)
