"""Runs a job's steps, locally or as the driver of a submitted job."""

import contextlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from treeembed.common.errors import StoreLockedError, TreeembedError
from treeembed.common.exit_codes import EXIT_ERROR
from treeembed.common.progress import Progress
from treeembed.common.urls import expand_path
from treeembed.config.specs import Profile
from treeembed.execution.ray_session import open_ray_session, require_gpus
from treeembed.jobs.commands import run_spec
from treeembed.jobs.job_file import DEFAULT_JOB_NAME, Job, Step, read_job
from treeembed.jobs.metrics import MetricsRecorder
from treeembed.jobs.paths import resolve_job_paths
from treeembed.reports import step_output
from treeembed.results.core import JobRun, StepRun
from treeembed.storage import outputs

StepCallback = Callable[[Step, Any], object]
_logger = logging.getLogger(__name__)


def load_job(path: Path) -> Job:
    """Read the job file at `path`, resolve its paths, and validate its index profiles."""
    job = resolve_job_paths(read_job(path), path.absolute().parent.resolve())
    for step in job.resolved_steps:
        if isinstance(profile := getattr(step.spec, "profile", None), str):
            Profile.from_file(profile)
    return job


def run_job(
    job: Job,
    address: str | None,
    show_progress: bool = True,
    on_step_result: StepCallback | None = None,
) -> JobRun:
    """Run the steps of `job` and publish its metrics, unless another run has locked its store."""
    recorder = MetricsRecorder(job.name or DEFAULT_JOB_NAME)
    progress = Progress(show_progress, recorder.add_counts)
    try:
        job_run = _run_steps(job, address, progress, recorder, on_step_result)
    except StoreLockedError:
        raise
    except BaseException:
        recorder.publish_metrics(job.metrics, EXIT_ERROR, has_completed=False)
        raise
    recorder.publish_metrics(job.metrics, job_run.status, has_completed=True)
    return job_run


def _run_steps(
    job: Job,
    address: str | None,
    progress: Progress,
    recorder: MetricsRecorder,
    on_step_result: StepCallback | None,
) -> JobRun:
    steps = job.resolved_steps
    _require_writable_outputs(steps)
    address = address or _get_cluster_address(steps)
    gpu_count = max(step.spec.gpus or 0 for step in steps)
    step_runs = []
    with open_ray_session(address) if address or gpu_count else contextlib.nullcontext():
        if gpu_count:
            require_gpus(gpu_count)
        for step_number, step in enumerate(steps, 1):
            title = f"step {step_number} of {len(steps)}: {step.command}"
            if _logger.isEnabledFor(logging.INFO):
                _logger.info("%s", title)
            elif len(steps) > 1:
                progress.write_message(title)
            result = run_spec(step.spec, progress)
            recorder.stale_source_count += len(getattr(result, "stale", ()))
            exit_status = step_output.get_exit_status(step.spec, result)
            step_runs.append(StepRun(step.command, result, exit_status))
            if step.save:
                text = step_output.format_result(step.spec, result, step.save_format, is_quiet=True)
                outputs.write_output(step.save, text.encode())
            if on_step_result:
                on_step_result(step, result)
    return JobRun(job.name or DEFAULT_JOB_NAME, step_runs, max(run.status for run in step_runs))


def _get_cluster_address(steps: list[Step]) -> str | None:
    addresses = {step.spec.address for step in steps} - {None}
    if len(addresses) > 1:
        raise TreeembedError("the steps name several addresses, and a job runs on one cluster")
    return next(iter(addresses), None)


def _require_writable_outputs(steps: list[Step]) -> None:
    """A directory that the same step or a previous one creates need not exist yet."""
    created_directories = set()
    for step in steps:
        created_directories.add(expand_path(step.spec.out or ""))
        for path in (step.save, getattr(step.spec, "report", None)):
            if path and expand_path(path).parent not in created_directories:
                outputs.require_output_file(path)
