"""Running the native parsers in child processes.

A file that crashes a parser or exhausts its memory then fails alone, and syntax tree traversals,
which hold the GIL, run in parallel. A `multiprocessing` pool would import the caller's script
again, and could not identify the file that killed a worker.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
from collections.abc import Sequence

from treeembed.common.errors import ParserAbortedError, UnreadableFileError
from treeembed.readers import formats
from treeembed.readers.chunks import Chunk, ParseFailure, ParseResult, ReadOptions

MAX_PARSER_MEMORY_BYTES = 4 << 30

ParseOutcome = ParseResult | UnreadableFileError
_idle_processes: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()


def _reset_idle_processes() -> None:
    """A forked process must not use or stop the parsers of its parent."""
    global _idle_processes
    _idle_processes = queue.SimpleQueue()


os.register_at_fork(after_in_child=_reset_idle_processes)


def parse_in_process(
    chunks: Sequence[tuple[Chunk, str]], options: ReadOptions
) -> list[ParseOutcome]:
    return [_try_parse_chunk(chunk, path, options) for chunk, path in chunks]


def parse_in_subprocess(
    chunks: Sequence[tuple[Chunk, str]], options: ReadOptions
) -> list[ParseOutcome]:
    """Return one outcome per (chunk, path) pair. Only native parsers run in a child process."""
    native_chunks = [(chunk, path) for chunk, path in chunks if _requires_isolation(chunk, path)]
    outcomes: list[ParseOutcome] = []
    while len(outcomes) < len(native_chunks):
        _parse_in_child(native_chunks[len(outcomes) :], options, outcomes)
    native_outcomes = (
        _retry_records_individually(*item, outcome, options)
        for item, outcome in zip(native_chunks, outcomes, strict=True)
    )
    return [
        next(native_outcomes) if _requires_isolation(*item) else _try_parse_chunk(*item, options)
        for item in chunks
    ]


def _retry_records_individually(
    chunk: Chunk, path: str, outcome: ParseOutcome, options: ReadOptions
) -> ParseOutcome:
    """After a crash in a chunk of records, parse each separately and reject those that crash."""
    if not isinstance(outcome, ParserAbortedError) or len(chunk.records) < 2:
        return outcome
    single_record_chunks = [
        (Chunk(records=[record], names=[name], occurrences=[occurrence]), path)
        for record, name, occurrence in zip(
            chunk.records, chunk.names, chunk.occurrences, strict=True
        )
    ]
    parts = [
        part
        if isinstance(part, ParseResult)
        else ParseResult(rejects=[ParseFailure(record.start_line, str(part))])
        for record, part in zip(
            chunk.records, parse_in_subprocess(single_record_chunks, options), strict=True
        )
    ]
    return ParseResult.concat([*parts, ParseResult(rejects=list(chunk.rejects))])


def stop_parser_processes() -> None:
    with contextlib.suppress(queue.Empty):
        while True:
            _kill_process(_idle_processes.get_nowait())


def _requires_isolation(chunk: Chunk, path: str) -> bool:
    reader = formats.get_format(path)
    return bool(reader and reader.grammars) and not formats.is_empty(chunk)


def _try_parse_chunk(chunk: Chunk, path: str, options: ReadOptions) -> ParseOutcome:
    try:
        return formats.parse_chunk(chunk, path, options)
    except UnreadableFileError as error:
        return error


def _parse_in_child(
    chunks: Sequence[tuple[Chunk, str]], options: ReadOptions, outcomes: list[ParseOutcome]
) -> None:
    """Append to `outcomes` for each of `chunks`, stopping after one that kills the process."""
    try:
        process = _idle_processes.get_nowait()
    except queue.Empty:
        search_path = os.pathsep.join(entry for entry in sys.path if entry)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"},
        )
    assert process.stdin and process.stdout
    try:
        pickle.dump((chunks, options), process.stdin)
        process.stdin.flush()
        outcomes.extend(pickle.load(process.stdout) for _ in chunks)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        _kill_process(process)
        outcomes.append(ParserAbortedError("the parser crashed or ran out of memory"))
    else:
        _idle_processes.put(process)


def _kill_process(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(BrokenPipeError), process:
        process.kill()


def _serve_requests() -> None:
    """Handle parse requests until the parent closes the pipe or exits."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        import resource

        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(ValueError):  # The hard limit is already lower.
            resource.setrlimit(
                resource.RLIMIT_DATA, (MAX_PARSER_MEMORY_BYTES, MAX_PARSER_MEMORY_BYTES)
            )
    with contextlib.suppress(EOFError, MemoryError, pickle.UnpicklingError):
        while True:
            chunks, options = pickle.load(sys.stdin.buffer)
            for chunk, path in chunks:
                pickle.dump(_try_parse_chunk(chunk, path, options), sys.stdout.buffer)
                sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve_requests()
