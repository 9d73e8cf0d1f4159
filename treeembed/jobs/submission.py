"""Submits a job through Ray's Jobs API, with this package and the job's small files."""

import asyncio
import contextlib
import json
import logging
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from treeembed.common.errors import TreeembedError
from treeembed.common.exit_codes import EXIT_CHECK_FAILED, EXIT_ERROR, EXIT_SUCCESS
from treeembed.common.hashing import compute_checksum
from treeembed.common.process import override_environment
from treeembed.common.urls import redact_argument, redact_credentials, require_unambiguous_url
from treeembed.execution.ray_internals import JOB_CLIENT_LOGGER_NAMES, forget_auth_token
from treeembed.execution.ray_session import is_ray_connected
from treeembed.jobs.job_file import read_job
from treeembed.jobs.packaging import package_job
from treeembed.results.core import JobStatus

# A job's log merges both streams, so the driver prefixes the lines of its results.
RESULT_PREFIX = "result| "
# Python exits 1 on a crash, so the driver reports a failed check with another status.
DRIVER_CHECK_FAILED = 3
REQUEST_FILE = "request.json"
_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_POLL_INTERVAL_SECONDS = 1
_logger = logging.getLogger(__name__)


class Submission:
    """A job on a Ray cluster.

    Args:
        address: The URL of Ray's dashboard, such as `http://HOST:8265`.
        id: The job's id, as `treeembed submit --detach` prints it.
    """

    def __init__(self, address: str, id: str) -> None:
        if not address.startswith(("http://", "https://")):
            raise TreeembedError(
                f"{redact_argument(address)} is not the address of Ray's dashboard, "
                "such as http://HOST:8265"
            )
        require_unambiguous_url(address)
        self.address = address.rstrip("/")
        self.id = id

    def __repr__(self) -> str:
        return f"<Submission {self.id} at {redact_argument(self.address)}>"

    def status(self) -> JobStatus:
        """Return the job's current state.

        Raises:
            TreeembedError: The dashboard is unreachable, rejects the token, or has no such job.
        """
        with _open_client(self) as client:
            info = client.get_job_info(self.id)
        state, exit_status = str(info.status).lower(), None
        if state == "succeeded":
            exit_status = EXIT_SUCCESS
        elif info.status.is_terminal():
            # A driver that was stopped, killed or never started counts as an error.
            has_failed_check = info.driver_exit_code == DRIVER_CHECK_FAILED
            exit_status = EXIT_CHECK_FAILED if has_failed_check else EXIT_ERROR
        has_exited_normally = state != "stopped" and info.driver_exit_code in (
            EXIT_SUCCESS,
            EXIT_ERROR,
            DRIVER_CHECK_FAILED,
        )
        message = "" if has_exited_normally else (info.message or "").strip().partition("\n")[0]
        return JobStatus(self.id, state, exit_status, message.partition(", last available logs")[0])

    def wait(self, *, progress: bool = True) -> JobStatus:
        """Wait until the job ends, and return its final state.

        Args:
            progress: Print the job's results and its log, from the beginning.
        """
        if progress:
            self.status()
            with _open_client(self) as client:
                _run_in_daemon_thread(_print_log(client, self.id))
        while (status := self.status()).exit_status is None:
            time.sleep(_POLL_INTERVAL_SECONDS)
        return status

    def stop(self) -> JobStatus:
        """Stop the job, and return its final state. Submitting it again resumes it."""
        self.status()
        with _open_client(self) as client:
            client.stop_job(self.id)
        return self.wait(progress=False)


@contextlib.contextmanager
def _open_client(submission: Submission) -> Iterator[Any]:
    import aiohttp
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    for name in JOB_CLIENT_LOGGER_NAMES:
        logging.getLogger(name).setLevel(logging.ERROR)
    if not is_ray_connected():
        forget_auth_token()
    address, redacted_address = submission.address, redact_argument(submission.address)
    try:
        # Ray's address variables would otherwise override the argument.
        with override_environment({"RAY_API_SERVER_ADDRESS": address}):
            client = JobSubmissionClient(address)
        yield client
    except AuthenticationError:
        raise TreeembedError(
            f"{redacted_address} needs the cluster's token; set RAY_AUTH_TOKEN, or "
            "RAY_AUTH_TOKEN_PATH to its file, or put it in ~/.ray/auth_token"
        ) from None
    except BrokenPipeError:
        raise
    except (OSError, aiohttp.ClientError):
        raise TreeembedError(f"cannot connect to Ray's dashboard at {redacted_address}") from None
    except RuntimeError as error:
        cause = f"there is no job {submission.id}" if "code 404" in str(error) else str(error)
        last_line = cause.replace(address, redacted_address).strip().splitlines()[-1]
        raise TreeembedError(redact_credentials(f"{redacted_address}: {last_line}")) from None


def _run_in_daemon_thread(coroutine: Coroutine[None, None, None]) -> None:
    """A notebook's thread already has an event loop, and an interrupt must not join this one."""
    future = Future[None]()

    def run_coroutine() -> None:
        try:
            future.set_result(asyncio.run(coroutine))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_coroutine, daemon=True).start()
    future.result()


async def _print_log(client: Any, job_id: str) -> None:
    partial_line = ""
    async for text in client.tail_job_logs(job_id):
        *lines, partial_line = (partial_line + text).split("\n")
        for line in lines:
            stream = sys.stdout if line.startswith(RESULT_PREFIX) else sys.stderr
            print(line.removeprefix(RESULT_PREFIX), file=stream, flush=True)


def submit_job(path: Path, address: str, output_format: str) -> Submission:
    """Submit the job file at `path`. Its driver logs at INFO, or at DEBUG if this process does."""
    job = read_job(path)
    submission = Submission(address, f"{job.name}-{uuid.uuid4().hex[:8]}")
    with tempfile.TemporaryDirectory() as upload_directory:
        packaged_job, has_relative_paths = package_job(
            job, path.absolute().parent.resolve(), Path(upload_directory)
        )
        job_file = [str(path.absolute()), compute_checksum(path.read_bytes())]
        request = {
            "job": packaged_job.model_dump(mode="json", exclude_defaults=True),
            "format": output_format,
            "job_file": job_file if has_relative_paths else None,
            "log_level": logging.DEBUG if _logger.isEnabledFor(logging.DEBUG) else logging.INFO,
        }
        Path(upload_directory, REQUEST_FILE).write_text(json.dumps(request))
        with _open_client(submission) as client:
            client.submit_job(
                entrypoint="python -m treeembed.cli.driver",
                submission_id=submission.id,
                runtime_env={
                    "working_dir": upload_directory,
                    "py_modules": [str(_PACKAGE_DIRECTORY)],
                    "excludes": ["__pycache__"],
                },
            )
    return submission
