"""The public function `compare`."""

import os
from collections.abc import Mapping
from typing import Any, Unpack

from treeembed.api.options import CompareOptions
from treeembed.common.progress import Progress
from treeembed.config import specs
from treeembed.jobs.commands import run_compare, run_spec
from treeembed.results.comparison import Comparison

# The element of `CompareSpec.inputs` for a set that is in memory.
_PLACEHOLDER = "-"


def compare(inputs: Any, *, progress: bool = True, **options: Unpack[CompareOptions]) -> Comparison:
    """Estimate the Sinkhorn divergence between each pair of sets of trees, and its significance.

    Args:
        inputs: The sets, as a list or as a mapping from names. A set is a store, an input as for
            `embed`, CoNLL-U text, a list of sentences, a `Forest`, or the result of `read`. In a
            list, a set that is in memory is named by its index. The option `by` splits the sets.
        progress: Show progress on standard error.
        options: The fields of `CompareOptions`.

    Returns:
        A `Comparison`, with one `SetPair` per pair of sets.
    """
    if isinstance(inputs, Mapping):
        names, values = list(map(str, inputs)), list(inputs.values())
    else:
        is_list = isinstance(inputs, list | tuple | set) or hasattr(inputs, "__next__")
        values = list(inputs) if is_list else [inputs]
        if options.get("by") and len(values) > 1 and all(map(_is_text, values)):
            values = [values]
        names = list(map(str, range(len(values))))
    inline_indices = [index for index, value in enumerate(values) if _is_in_memory(value)]
    arguments = [_PLACEHOLDER if _is_in_memory(value) else value for value in values]
    spec = specs.CompareSpec.validate_options(
        inputs=dict(zip(names, arguments, strict=True))
        if isinstance(inputs, Mapping)
        else arguments,
        **options,
    )
    if not inline_indices:
        return run_spec(spec, Progress(progress))
    from treeembed.loading.inline_sets import read_inline_set

    inline_sets = {
        index: read_inline_set(names[index], values[index], spec, spec.parser)
        for index in inline_indices
    }
    return run_compare(spec, Progress(progress), inline_sets)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and ("\n" in value or "\t" in value)


def _is_in_memory(value: Any) -> bool:
    """Return False for a location, and for an invalid value that the spec reports."""
    if isinstance(value, str | bytes | os.PathLike):
        return _is_text(value)
    return hasattr(value, "__len__") or hasattr(value, "__iter__")
