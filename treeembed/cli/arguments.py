"""Parses the command line. An option that is not passed is omitted, so the API's default holds."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from treeembed import __version__
from treeembed.cli.commands import COMMANDS, Command, CommandGroup
from treeembed.cli.redaction import redact_command_argument
from treeembed.cli.spec_arguments import add_spec_arguments


class _UsageError(Exception):
    pass


class _SilentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _UsageError


def parse_arguments(arguments: Sequence[str]) -> dict[str, Any]:
    """Return the options in `arguments`, or exit 2 with a usage error that has no credentials.

    argparse quotes arguments whole, escaped or in part. Its message therefore comes from a second
    parse, of the redacted arguments.
    """
    try:
        options = build_parser(_SilentParser).parse_args(arguments)
    except _UsageError:
        parser = build_parser()
        parser.parse_args([redact_command_argument(argument) for argument in arguments])
        parser.error("an argument that contains credentials is invalid")
    return vars(options)


def build_parser(
    parser_class: type[argparse.ArgumentParser] = argparse.ArgumentParser,
) -> argparse.ArgumentParser:
    parser = parser_class(
        prog="treeembed",
        description="Embed functions and sentences as trees, and search them by edit distance.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    _add_logging_arguments(parser)
    _add_commands(parser, "command", COMMANDS)
    return parser


def _add_commands(
    parent: argparse.ArgumentParser, key: str, commands: Mapping[str, Command | CommandGroup]
) -> None:
    """Add a subparser for each of `commands`. The selected name is stored under `key`."""
    subparsers = parent.add_subparsers(dest=key, required=True, metavar=key.upper())
    for name, command in commands.items():
        parser = subparsers.add_parser(
            name,
            help=command.summary,
            description=command.summary,
            argument_default=argparse.SUPPRESS,
        )
        if isinstance(command, CommandGroup):
            _add_commands(parser, "action", command.commands)
            continue
        if command.spec:
            add_spec_arguments(parser, command.spec, command.omitted_options)
        if command.add_arguments:
            command.add_arguments(parser)
        if command.formats:
            default_format = command.formats[0]
            parser.add_argument(
                "--format", choices=command.formats, help=f"default: {default_format}"
            )
        _add_logging_arguments(parser)


def _add_logging_arguments(parser: argparse.ArgumentParser) -> None:
    add_exclusive = parser.add_mutually_exclusive_group().add_argument
    for verbosity, description in (
        ("verbose", "also log stage timings, tracebacks and Ray's logs"),
        ("quiet", "write nothing to standard error unless the command fails"),
    ):
        add_exclusive(
            f"-{verbosity[0]}",
            f"--{verbosity}",
            dest="verbosity",
            action="store_const",
            const=verbosity,
            default=argparse.SUPPRESS,
            help=description,
        )
