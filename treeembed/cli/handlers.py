"""A handler for each command. It calls the API, prints the result and returns the exit status."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import treeembed
from treeembed.cli.redaction import redact_command_argument
from treeembed.common.errors import TreeembedError
from treeembed.common.exit_codes import EXIT_CHECK_FAILED, EXIT_SUCCESS
from treeembed.common.progress import Progress
from treeembed.common.urls import expand_path, redact_credentials
from treeembed.reports import output, parser_output, step_output, terminal

if TYPE_CHECKING:
    from treeembed.jobs.submission import Submission


class Invocation(NamedTuple):
    """A command's name, the keywords for its API function, and the output format."""

    name: str
    options: dict[str, Any]
    output_format: str

    @property
    def is_jsonl(self) -> bool:
        return self.output_format == "jsonl"


def handle_step(invocation: Invocation) -> int:
    """Run a command that is also a job step."""
    from treeembed.jobs.commands import STEP_SPECS, run_spec

    if "dedup" in invocation.options and invocation.output_format == "sarif":
        raise TreeembedError("--dedup cannot be combined with --format sarif")
    spec = STEP_SPECS[invocation.name].validate_options(**invocation.options)
    result = run_spec(spec, Progress())
    with _ignore_closed_stdout():
        step_output.print_result(spec, result, invocation.output_format)
    return step_output.get_exit_status(spec, result)


def handle_info(invocation: Invocation) -> int:
    store = treeembed.Store(invocation.options.pop("store"))
    if "rejected" in invocation.options:
        rejected = store.rejected()
        with _ignore_closed_stdout():
            output.print_rejected(rejected, invocation.is_jsonl)
        return EXIT_SUCCESS
    info = store.info(**invocation.options)
    with _ignore_closed_stdout():
        output.print_info(info, invocation.is_jsonl)
    return EXIT_CHECK_FAILED if info.problems else EXIT_SUCCESS


def handle_search(invocation: Invocation) -> int:
    options = invocation.options
    store, line_count = treeembed.Store(options.pop("store")), options.pop("lines")
    queries = [_resolve_query(query) for query in options.pop("queries")]
    hits = store.search(queries, **options)
    with _ignore_closed_stdout():
        output.print_hits(hits, store.info(), line_count, invocation.is_jsonl)
    return EXIT_SUCCESS


def handle_distance(invocation: Invocation) -> int:
    first, second = (_resolve_query(invocation.options.pop(side)) for side in "ab")
    distances = treeembed.distance(first, second, **invocation.options)
    with _ignore_closed_stdout():
        output.print_distances(distances, invocation.is_jsonl)
    return EXIT_SUCCESS


def handle_parse(invocation: Invocation) -> int:
    from treeembed.config.specs import ParseSpec
    from treeembed.loading.text_inputs import parse_text_inputs, parse_text_stream

    spec = ParseSpec.validate_options(**invocation.options)
    if tuple(spec.inputs) == ("-",):
        sentences = parse_text_stream(sys.stdin.buffer, "stdin.txt", "stdin", spec.parser)
    else:
        sentences = parse_text_inputs(spec.inputs, spec.parser)
    with _ignore_closed_stdout():
        sys.stdout.buffer.writelines(map(str.encode, sentences))
    return EXIT_SUCCESS


def handle_parsers(invocation: Invocation) -> int:
    by_relation = invocation.options.pop("by_relation", False)
    scores = treeembed.parsers(**invocation.options)
    with _ignore_closed_stdout():
        parser_output.print_parser_scores(scores, invocation.is_jsonl, by_relation)
    return EXIT_SUCCESS


def handle_evaluate(invocation: Invocation) -> int:
    evaluations = treeembed.evaluate(**invocation.options)
    with _ignore_closed_stdout():
        output.print_evaluations(evaluations, invocation.is_jsonl)
    return EXIT_SUCCESS


def handle_generate(invocation: Invocation) -> int:
    blocks = treeembed.generate(**invocation.options)
    with _ignore_closed_stdout():
        sys.stdout.writelines(blocks)
    return EXIT_SUCCESS


def handle_geometry(invocation: Invocation) -> int:
    from treeembed.reports.probe_output import print_probe_result

    result = getattr(treeembed.geometry, invocation.name)(**invocation.options)
    with _ignore_closed_stdout():
        if invocation.name == "export":
            sys.stdout.buffer.writelines(map(str.encode, result))
        elif result:
            print_probe_result(result, invocation.is_jsonl)
    return EXIT_SUCCESS


def handle_run(invocation: Invocation) -> int:
    from treeembed.jobs.job_file import Job, Step
    from treeembed.jobs.runner import load_job, run_job

    options = invocation.options
    if "schema" in options:
        with _ignore_closed_stdout():
            print(json.dumps(Job.model_json_schema(), indent=1))
        return EXIT_SUCCESS
    job = load_job(expand_path(options["job"]))
    if "check" in options:
        commands = ", ".join(step.command for step in job.resolved_steps)
        terminal.print_note(f"{options['job']}: {commands}")
        return EXIT_SUCCESS

    def print_step_result(step: Step, result: Any) -> None:
        with _ignore_closed_stdout():
            step_output.print_result(step.spec, result, invocation.output_format)

    return run_job(job, options.get("address"), on_step_result=print_step_result).status


def handle_submit(invocation: Invocation) -> int:
    from treeembed.jobs.submission import submit_job

    options = invocation.options
    job = submit_job(expand_path(options["job"]), options["address"], invocation.output_format)
    if "detach" not in options:
        return _follow_job(job)
    with _ignore_closed_stdout():
        if invocation.is_jsonl:
            terminal.print_jsonl([job.status()])
        else:
            print(job.id)
    return EXIT_SUCCESS


def handle_status(invocation: Invocation) -> int:
    job = treeembed.Submission(invocation.options["address"], invocation.options["id"])
    if "follow" in invocation.options:
        return _follow_job(job)
    status = job.status()
    _print_job_status(status, invocation.is_jsonl)
    return status.exit_status or EXIT_SUCCESS


def handle_stop(invocation: Invocation) -> int:
    job = treeembed.Submission(invocation.options["address"], invocation.options["id"])
    _print_job_status(job.stop(), invocation.is_jsonl)
    return EXIT_SUCCESS


def _print_job_status(status: "treeembed.JobStatus", is_jsonl: bool) -> None:
    with _ignore_closed_stdout():
        output.print_job_status(
            replace(status, message=redact_credentials(status.message)), is_jsonl
        )


def _follow_job(job: "Submission") -> int:
    job_id = redact_command_argument(job.id)
    terminal.print_note(f"following {job_id}; if this command is interrupted, the job continues")
    with _ignore_closed_stdout():
        job.wait()
    status = job.wait(progress=False)
    if status.message:
        terminal.print_note(f"{job_id} {status.state}: {redact_credentials(status.message)}")
    return status.exit_status or EXIT_SUCCESS


@contextlib.contextmanager
def _ignore_closed_stdout() -> Iterator[None]:
    """Discard the remaining output if its reader exits, as `head` does.

    Only printing is guarded. A broken pipe that aborts the work itself is an error, because
    status 0 would report a check as passed.
    """
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _resolve_query(argument: str) -> str | os.PathLike[str]:
    """Return the text of standard input for `-`. Any other argument is a path or a URL."""
    if argument != "-":
        return _VerbatimPath(argument)
    from treeembed.readers.decoding import decode_source

    return decode_source(sys.stdin.buffer.read()) + "\n"


class _VerbatimPath(os.PathLike[str]):
    """A path or a URL that is not normalized, as `Path` would."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __fspath__(self) -> str:
        return self._text
