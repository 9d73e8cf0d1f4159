"""The unit of work that executors run: a function on batches, and the resources that it needs."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Resources:
    """What a stage asks of an executor.

    Attributes:
        cpus: The CPUs that Ray reserves for each task or actor.
        can_use_gpu: Whether the stage runs on GPUs if the cluster has or was asked for any.
        is_network_bound: Whether tasks mostly wait, so that more should run than there are cores.
        max_workers: The largest number of actors that the input can keep busy.
    """

    cpus: float
    can_use_gpu: bool = False
    is_network_bound: bool = False
    max_workers: float = math.inf


@dataclass(frozen=True, kw_only=True)
class Stage:
    """Maps each item to `function(item, *arguments)`.

    Attributes:
        function: A picklable function.
        resources: What each call needs.
        arguments: Values that all calls share. Ray sends them to each node once.
        cleanup: Releases what `function` keeps in this process, after a local run.
    """

    function: Callable[..., Any]
    resources: Resources
    arguments: tuple[Any, ...] = ()
    cleanup: Callable[[], None] | None = None


@dataclass(frozen=True, kw_only=True)
class ExpandingStage(Stage):
    """A stage whose `function` yields any number of items. It can only be the first stage."""


@dataclass(frozen=True, kw_only=True)
class StatefulStage(Stage):
    """A stage whose state, such as a model, is loaded once in each process.

    It maps each item to `function(item, get_state)`. A list of stages has at most one.

    Attributes:
        open_state: Returns a context manager for the state, given `arguments`.
        requires_state: Tests an item as it leaves the expanding stage. The local executor starts
            to load the state at the first True, while that item passes the earlier stages.
    """

    open_state: Callable[..., AbstractContextManager[Any]]
    requires_state: Callable[[Any], bool]
