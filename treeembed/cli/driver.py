"""The entry point of a submitted job, on the cluster's head node."""

import json
import logging
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from treeembed import __version__
from treeembed.cli.logging_setup import run_with_logging
from treeembed.cli.termination import run_and_exit, run_with_error_handling
from treeembed.common.errors import TreeembedError
from treeembed.common.exit_codes import EXIT_CHECK_FAILED
from treeembed.common.urls import redact_credentials

_logger = logging.getLogger("treeembed.cli.driver")


def _run_driver() -> int:
    # Imported here so that a dependency that is missing on the cluster exits 2.
    from treeembed.jobs.submission import REQUEST_FILE

    # A second node on this machine unpacks the job's files again, so the driver uses a copy.
    with tempfile.TemporaryDirectory() as working_directory:
        os.chdir(shutil.copytree(Path.cwd(), working_directory, dirs_exist_ok=True))
        request = json.loads(Path(REQUEST_FILE).read_bytes())
        return run_with_logging(
            lambda: _run_request(request), request["log_level"], redact_credentials
        )


def _run_request(request: dict[str, Any]) -> int:
    from treeembed.jobs.job_file import Job, Step
    from treeembed.jobs.runner import run_job
    from treeembed.jobs.submission import DRIVER_CHECK_FAILED, RESULT_PREFIX
    from treeembed.reports import step_output

    _logger.info(
        "treeembed %s, Python %s, on %s", __version__, platform.python_version(), platform.node()
    )
    if request["job_file"]:
        _require_job_directory(*request["job_file"])

    def print_step_result(step: Step, result: Any) -> None:
        text = step_output.format_result(step.spec, result, request["format"])
        for line in text.split("\n")[:-1]:
            sys.stdout.write(f"{RESULT_PREFIX}{line}\n")

    status = run_job(Job(**request["job"]), "auto", on_step_result=print_step_result).status
    return DRIVER_CHECK_FAILED if status == EXIT_CHECK_FAILED else status


def _require_job_directory(job_path: str, expected_checksum: str) -> None:
    """Raise unless this node has the same job file at `job_path` as the submitting machine."""
    from treeembed.common.hashing import compute_checksum

    path = Path(job_path)
    if not path.is_file() or compute_checksum(path.read_bytes()) != expected_checksum:
        raise TreeembedError(
            f"the job has paths relative to {path.parent}, and the cluster cannot access that "
            "directory; use s3:// URLs, or paths that every node mounts"
        )


if __name__ == "__main__":
    run_and_exit(lambda: run_with_error_handling(_run_driver))
