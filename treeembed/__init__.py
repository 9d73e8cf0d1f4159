"""Embed syntax trees and dependency trees as vectors, and search them by edit distance."""

import importlib

from treeembed.common.version import __version__ as __version__

# The command cannot handle Ctrl-C until this module has run, and importing `typing` is slow.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from treeembed import geometry
    from treeembed.api.comparison import compare
    from treeembed.api.functions import (
        align,
        clones,
        distance,
        embed,
        evaluate,
        generate,
        index,
        parse,
        parsers,
        run,
        submit,
        token_vectors,
        train,
    )
    from treeembed.api.in_memory import EncodeResult, ReadResult, encode, read
    from treeembed.api.store import Store
    from treeembed.common.errors import TreeembedError
    from treeembed.config.specs import Profile
    from treeembed.jobs.submission import Submission
    from treeembed.results.comparison import Comparison, SetPair
    from treeembed.results.core import (
        CloneGroup,
        ClonePair,
        Clones,
        Deduplication,
        Distance,
        Evaluation,
        Hit,
        Info,
        JobRun,
        JobStatus,
        Rejected,
        Run,
        Scores,
        Training,
        Tree,
    )
    from treeembed.results.diversity import Diversity, Overlap
    from treeembed.results.explanation import Construction, Explanation
    from treeembed.results.keyness import Keyness, Occurrence
    from treeembed.results.parser_scores import ParserScore
    from treeembed.training.learner import Learner
    from treeembed.trees.forest import Forest

__all__ = [
    "CloneGroup",
    "ClonePair",
    "Clones",
    "Comparison",
    "Construction",
    "Deduplication",
    "Distance",
    "Diversity",
    "EncodeResult",
    "Evaluation",
    "Explanation",
    "Forest",
    "Hit",
    "Info",
    "JobRun",
    "JobStatus",
    "Keyness",
    "Learner",
    "Occurrence",
    "Overlap",
    "ParserScore",
    "Profile",
    "ReadResult",
    "Rejected",
    "Run",
    "Scores",
    "SetPair",
    "Store",
    "Submission",
    "Training",
    "Tree",
    "TreeembedError",
    "align",
    "clones",
    "compare",
    "distance",
    "embed",
    "encode",
    "evaluate",
    "generate",
    "geometry",
    "index",
    "parse",
    "parsers",
    "read",
    "run",
    "submit",
    "token_vectors",
    "train",
]

# Modules are imported on first use, which keeps the start-up of the parser subprocesses short.
_DEFINING_MODULES = (
    "common.errors",
    "results.core",
    "results.explanation",
    "results.keyness",
    "results.diversity",
    "results.parser_scores",
    "results.comparison",
    "config.specs",
    "api.functions",
    "api.comparison",
    "api.in_memory",
    "trees.forest",
    "jobs.submission",
    "training.learner",
)


def __getattr__(name: str) -> "Any":
    if name == "geometry":
        return importlib.import_module("treeembed.geometry")
    for module_name in _DEFINING_MODULES if name in __all__ else ():
        module = importlib.import_module(f"treeembed.{module_name}")
        if hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module 'treeembed' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
