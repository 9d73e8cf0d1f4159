"""Random trees with the size distribution of a treebank, and optionally with its grammar."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from treeembed.common.arrays import Int32Array, Int64Array
from treeembed.config import defaults
from treeembed.config.specs import GenerateSpec
from treeembed.loading.inline_inputs import log_rejected
from treeembed.loading.loader import InputLoader
from treeembed.loading.scanning import ScanSettings
from treeembed.readers import conllu
from treeembed.readers.chunks import ReadOptions
from treeembed.readers.sources import parse_sources
from treeembed.store.rows import FOREST_COLUMNS, SPAN_COLUMNS
from treeembed.trees.forest import Forest, intern_strings
from treeembed.trees.grammar import Grammar
from treeembed.trees.random_trees import generate_random_trees

_TREE_BATCH_SIZE = 10_000


def generate_treebank(spec: GenerateSpec) -> Iterator[str]:
    """Read `spec.like` eagerly, and return a lazy iterator over batches of CoNLL-U text."""
    loader = InputLoader(parse_sources(spec.like), ScanSettings(ReadOptions(), True))
    sample_trees: Callable[[Int64Array, np.random.Generator], Forest]
    if spec.family == "context-free":
        rows = loader.load_table([*FOREST_COLUMNS, "size", "language", "text", *SPAN_COLUMNS])
        forest = Forest.from_arrow(rows)
        sample_trees = Grammar.from_forest(forest, _compute_word_ids(rows, forest)).sample_trees
    else:
        rows = loader.load_table(["size"])
        order = spec.order or defaults.MARKOV_ORDER
        sample_trees = partial(generate_random_trees, spec.family, order=order)
    log_rejected(loader.rejected)
    sizes = rows["size"].to_numpy().astype(np.int64)
    rng = np.random.default_rng(spec.seed)

    def generate_batch(start: int) -> str:
        batch_sizes = rng.choice(sizes, min(_TREE_BATCH_SIZE, spec.count - start))
        return conllu.format_conllu(sample_trees(batch_sizes, rng), start + 1)

    return (generate_batch(start) for start in range(0, spec.count, _TREE_BATCH_SIZE))


def _compute_word_ids(rows: pa.Table, forest: Forest) -> Int32Array:
    """Return a word id for each node. A node without a word, as in code, uses its label."""
    words = []
    labels = iter(forest.labels.tolist())
    columns = (rows[name].to_pylist() for name in ("language", "text", *SPAN_COLUMNS))
    for language, text, starts, ends in zip(*columns, strict=True):
        encoded_text = text.encode() if language == conllu.LANGUAGE else b""
        for start, end, label in zip(starts, ends, labels, strict=False):
            word = encoded_text[start:end].decode(errors="replace")
            words.append(f"\t{forest.vocabulary[label]}" if word in ("", "_") else word)
    return intern_strings(words)[0]
