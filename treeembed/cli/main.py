"""The entry point of the `treeembed` command.

Every import is inside a function, so that an interrupt or an import failure is handled.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def run() -> None:
    """Run the command in `sys.argv`, and exit the process with its status."""
    try:
        from treeembed.cli.termination import run_and_exit

        run_and_exit(_run_with_process_settings)
    except KeyboardInterrupt:  # The signal handlers are not installed yet.
        sys.exit(130)
    except Exception as error:
        print(f"treeembed: cannot start: {error!r}", file=sys.stderr)
        sys.exit(2)


def _run_with_process_settings() -> int:
    from treeembed.common import process

    process.reduce_gc_frequency()
    if sys.argv[1:2] == ["search"]:
        # Arrow and numba would spend a quarter of a search's time on these.
        process.block_imports("pandas", "scipy.linalg")
    status = main()
    # The interpreter runs the garbage collector once more at exit.
    process.reduce_gc_frequency()
    return status


def main(arguments: "Sequence[str] | None" = None) -> int:
    """Run the command in `arguments` and return its exit status. Install no signal handler."""
    from treeembed.cli.termination import run_with_error_handling

    command_line = sys.argv[1:] if arguments is None else arguments

    return run_with_error_handling(lambda: _run_command_line(command_line), command_line)


def _run_command_line(arguments: "Sequence[str]") -> int:
    from treeembed.cli.arguments import parse_arguments

    try:
        options = parse_arguments(arguments)
    except SystemExit as parser_exit:
        return int(parser_exit.code or 0)
    import logging
    from functools import partial

    from treeembed.cli.commands import run_command
    from treeembed.cli.logging_setup import run_quietly, run_with_logging
    from treeembed.cli.termination import rewrite_message

    verbosity = options.pop("verbosity", None)
    command = partial(run_command, options)
    return run_with_logging(
        partial(run_quietly, command) if verbosity == "quiet" else command,
        logging.DEBUG if verbosity == "verbose" else logging.WARNING,
        partial(rewrite_message, arguments=arguments),
    )
