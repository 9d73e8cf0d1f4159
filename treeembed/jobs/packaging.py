"""Copies the small files that a job only reads into the directory that is uploaded with it."""

import os
import shutil
from pathlib import Path

from treeembed.jobs.job_file import Job
from treeembed.jobs.paths import INPUT_KEYS, resolve_job_paths, resolve_path
from treeembed.readers.sources import expand_input_list

_UPLOADED_KEYS = ("profile", "metadata", "model", "init", "baseline")
_IGNORE_UNNEEDED_FILES = shutil.ignore_patterns("checkpoints", ".*")


def package_job(job: Job, base_directory: Path, upload_directory: Path) -> tuple[Job, bool]:
    """Return `job` with its paths rewritten, and whether any still depends on `base_directory`."""
    specs = [step.spec for step in job.resolved_steps]
    outputs = [spec.out for spec in specs]
    outputs += [spec.baseline for spec in specs if getattr(spec, "update_baseline", False)]  # type: ignore[union-attr]
    output_paths = {resolve_path(base_directory, "out", text) for text in outputs if text}
    relative_paths = []

    def resolve_and_record(directory: Path, key: str, text: str) -> str:
        path = resolve_path(directory, key, text)
        if os.path.normpath(text) != os.path.normpath(path):
            relative_paths.append(path)
        return path

    def allocate_upload_name(path: str) -> str:
        subdirectory = str(len(os.listdir(upload_directory)))
        (upload_directory / subdirectory).mkdir()
        return f"{subdirectory}/{os.path.basename(path)}"

    def package_path(key: str, text: str) -> str:
        path = resolve_path(base_directory, key, text)
        if key in INPUT_KEYS and path.startswith("@") and os.path.isfile(path[1:]):
            lines = [
                resolve_and_record(directory, key, line)
                for line, directory in expand_input_list(path)
            ]
            name = allocate_upload_name(path)
            (upload_directory / name).write_text("\n".join(lines), "utf-8")
            return f"@{name}"
        if key in _UPLOADED_KEYS and os.path.exists(path) and path not in output_paths:
            name = allocate_upload_name(path)
            if os.path.isdir(path):
                shutil.copytree(path, upload_directory / name, ignore=_IGNORE_UNNEEDED_FILES)
            else:
                shutil.copy(path, upload_directory / name)
            return name
        return resolve_and_record(base_directory, key, text)

    return resolve_job_paths(job, base_directory, package_path), bool(relative_paths)
