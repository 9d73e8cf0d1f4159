"""The table of commands: each one's arguments, and the handler that runs it."""

import argparse
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

from treeembed.cli import handlers
from treeembed.config import defaults, specs
from treeembed.config.base import Spec

_QUERY_HELP = "an input, FILE:LINE, or - for standard input"
_TREEBANK_HELP = "CoNLL-U: a file or a directory"
_PLOT_KEYWORDS = ("sentences", "count", "seed")
Parser = argparse.ArgumentParser


class Command(NamedTuple):
    """A subcommand.

    Attributes:
        summary: Its line in `--help`.
        handler: Runs it, and returns the exit status.
        spec: The spec whose options become its arguments.
        add_arguments: Adds the arguments that are not options of a spec.
        formats: The choices of `--format`. The first is the default.
        omitted_options: The keywords of `spec` that do not apply to it.
    """

    summary: str
    handler: Callable[[handlers.Invocation], int]
    spec: type[Spec] | None = None
    add_arguments: Callable[[Parser], Any] | None = None
    formats: tuple[str, ...] = ("table", "jsonl")
    omitted_options: Container[str] = ()


class CommandGroup(NamedTuple):
    summary: str
    commands: Mapping[str, Command]


def _add_info_arguments(parser: Parser) -> None:
    parser.add_argument("store", metavar="STORE")
    add_flag = parser.add_mutually_exclusive_group().add_argument
    add_flag("--verify", action="store_true", help="verify checksums; exit 1 if a file is corrupt")
    add_flag("--rejected", action="store_true", help="list the input that produced no tree")


def _add_search_arguments(parser: Parser) -> None:
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("queries", nargs="+", metavar="QUERY", help=_QUERY_HELP)
    parser.add_argument(
        "--lines",
        type=int,
        default=defaults.SEARCH_TEXT_LINES,
        metavar="N",
        help="lines of text to show per hit; default: %(default)s",
    )


def _add_distance_arguments(parser: Parser) -> None:
    parser.add_argument("a", metavar="A", help=_QUERY_HELP)
    parser.add_argument("b", metavar="B")


def _add_parsers_arguments(parser: Parser) -> None:
    parser.add_argument("gold", metavar="GOLD", help=_TREEBANK_HELP)
    parser.add_argument(
        "systems", nargs="+", metavar="[NAME=]SYSTEM", help="a parse of the same text"
    )
    parser.add_argument("--by-relation", action="store_true", help="also print each relation's F1")


def _add_run_arguments(parser: Parser) -> None:
    add_exclusive = parser.add_mutually_exclusive_group(required=True).add_argument
    add_exclusive("job", nargs="?", default=None, metavar="JOB.yaml")
    add_exclusive("--schema", action="store_true", help="print the JSON Schema of job files")
    parser.add_argument("--check", action="store_true", help="only validate the file")
    parser.add_argument("--address", metavar="URL", help="the Ray cluster that this is a node of")


def _add_dashboard_address(parser: Parser) -> None:
    parser.add_argument("--address", required=True, metavar="URL", help="as http://HOST:8265")


def _add_submit_arguments(parser: Parser) -> None:
    parser.add_argument("job", metavar="JOB.yaml")
    _add_dashboard_address(parser)
    parser.add_argument("--detach", action="store_true", help="print the job's id, and exit")


def _add_job_id_arguments(parser: Parser) -> None:
    parser.add_argument("id", metavar="ID")
    _add_dashboard_address(parser)


def _add_status_arguments(parser: Parser) -> None:
    _add_job_id_arguments(parser)
    parser.add_argument("--follow", action="store_true", help="stream its log until it ends")


def _add_treebanks_argument(parser: Parser) -> None:
    parser.add_argument("treebanks", nargs="+", metavar="TREEBANK", help=_TREEBANK_HELP)


def _add_treebank_argument(parser: Parser) -> None:
    parser.add_argument("treebank", metavar="TREEBANK", help=_TREEBANK_HELP)


def _add_relations_arguments(parser: Parser) -> None:
    _add_treebank_argument(parser)
    parser.add_argument("--out", metavar="FILE.svg|png", help="also draw a chart")


def _add_plot_arguments(parser: Parser) -> None:
    _add_treebank_argument(parser)
    parser.add_argument(
        "--out", required=True, metavar="FILE.svg|png|html", help="HTML holds several sentences"
    )


_GEOMETRY_COMMANDS = {
    "fit": Command(
        "train a structural probe, and score it on held-out sentences",
        handlers.handle_geometry,
        specs.ProbeSpec,
    ),
    "score": Command(
        "score a probe on other treebanks",
        handlers.handle_geometry,
        specs.ProbeUseSpec,
        _add_treebanks_argument,
        omitted_options=_PLOT_KEYWORDS,
    ),
    "plot": Command(
        "plot sentences in the probe's space, beside ideal embeddings",
        handlers.handle_geometry,
        specs.ProbeUseSpec,
        _add_plot_arguments,
        formats=(),
    ),
    "relations": Command(
        "report the mean squared distance of each dependency relation",
        handlers.handle_geometry,
        specs.ProbeUseSpec,
        _add_relations_arguments,
        omitted_options=_PLOT_KEYWORDS,
    ),
    "export": Command(
        "write the probe's minimum spanning trees as CoNLL-U",
        handlers.handle_geometry,
        specs.ProbeUseSpec,
        _add_treebank_argument,
        formats=(),
        omitted_options=_PLOT_KEYWORDS,
    ),
}
COMMANDS: Mapping[str, Command | CommandGroup] = {
    "embed": Command(
        "embed the inputs' trees into a store, or update it incrementally",
        handlers.handle_step,
        specs.EmbedSpec,
    ),
    "index": Command(
        "embed, then build the ANN index for search", handlers.handle_step, specs.IndexSpec
    ),
    "info": Command("describe a store", handlers.handle_info, None, _add_info_arguments),
    "search": Command(
        "find the nearest trees of each query",
        handlers.handle_search,
        specs.SearchSpec,
        _add_search_arguments,
    ),
    "clones": Command(
        "detect near-duplicates in a store or in files",
        handlers.handle_step,
        specs.ClonesSpec,
        formats=("table", "jsonl", "sarif"),
    ),
    "distance": Command(
        "compute the distance from each tree of A to its counterpart in B",
        handlers.handle_distance,
        specs.DistanceSpec,
        _add_distance_arguments,
    ),
    "compare": Command(
        "estimate and explain the distances between sets of trees",
        handlers.handle_step,
        specs.CompareSpec,
    ),
    "parse": Command(
        "parse raw text, and write CoNLL-U", handlers.handle_parse, specs.ParseSpec, formats=()
    ),
    "parsers": Command(
        "score parses against gold trees",
        handlers.handle_parsers,
        specs.ParsersSpec,
        _add_parsers_arguments,
    ),
    "generate": Command(
        "write random trees as CoNLL-U", handlers.handle_generate, specs.GenerateSpec, formats=()
    ),
    "train": Command(
        "train a model, or resume from a checkpoint", handlers.handle_step, specs.TrainSpec
    ),
    "evaluate": Command(
        "measure the models' retrieval quality on your trees, beside baselines",
        handlers.handle_evaluate,
        specs.EvaluateSpec,
    ),
    "geometry": CommandGroup("probe a model for the geometry of syntax trees", _GEOMETRY_COMMANDS),
    "run": Command("run a job file on this machine", handlers.handle_run, None, _add_run_arguments),
    "submit": Command(
        "run a job file on a Ray cluster, and stream its log",
        handlers.handle_submit,
        None,
        _add_submit_arguments,
    ),
    "status": Command(
        "show a submitted job's state", handlers.handle_status, None, _add_status_arguments
    ),
    "stop": Command("stop a submitted job", handlers.handle_stop, None, _add_job_id_arguments),
}


def run_command(options: dict[str, Any]) -> int:
    """Run the command that `options` describes, and return its exit status."""
    name = options.pop("command")
    command = COMMANDS[name]
    if isinstance(command, CommandGroup):
        name = options.pop("action")
        command = command.commands[name]
    output_format = options.pop("format", "table")
    return command.handler(handlers.Invocation(name, options, output_format))
