"""Word-level treebank loading, for the commands that need forms and tokens as well as trees."""

import os
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from treeembed.common.arrays import BoolArray, Int64Array, compute_offsets
from treeembed.common.errors import TreeembedError
from treeembed.common.skipped import merge_skipped_reports
from treeembed.common.urls import redact_argument
from treeembed.loading.loader import InputLoader
from treeembed.loading.scanning import ScanSettings
from treeembed.loading.stages import INLINE_SOURCE, RowBatch, parse_text
from treeembed.readers.chunks import ReadOptions
from treeembed.readers.sources import parse_source
from treeembed.results.core import Rejected, Tree
from treeembed.store import rows
from treeembed.store.chunk_table import iter_rejected
from treeembed.trees.forest import Forest

_TEXT_PATH = "text.conllu"


@dataclass(frozen=True)
class Treebank:
    """The sentences of a CoNLL-U input, with per-word arrays in surface order.

    Attributes:
        name: The source name.
        sentences: The id, name and location of each sentence.
        forest: The dependency trees.
        offsets: Sentence `s` has the words `offsets[s]:offsets[s + 1]`.
        forms: The form of each word.
        heads: The index of each word's head among all words, or -1 for a root.
        relations: The lowercase dependency relation of each word.
        tokens: The surface tokens of all sentences.
        token_indices: The index of each word's token in `tokens`.
        is_in_multiword_token: Whether a multiword token covers the word.
        documents: The document of each sentence, or None.
        rejected: The input that could not be parsed into a sentence.
    """

    name: str
    sentences: list[Tree]
    forest: Forest
    offsets: Int64Array
    forms: list[str]
    heads: Int64Array
    relations: list[str]
    tokens: list[str]
    token_indices: Int64Array
    is_in_multiword_token: BoolArray
    documents: list[str | None]
    rejected: list[Rejected]

    @property
    def sentence_indices(self) -> Int64Array:
        """The index of each word's sentence."""
        return np.repeat(np.arange(len(self.sentences)), np.diff(self.offsets))


@merge_skipped_reports()
def read_treebank(item: str | os.PathLike[str]) -> Treebank:
    """Read `[NAME=]INPUT`, or CoNLL-U text."""
    name, batches, rejected = _load_batches(item)
    if not batches:
        cause = rejected[0] if rejected else "it has no CoNLL-U file (.conllu) with a sentence"
        raise TreeembedError(f"{name}: no usable sentence: {cause}")
    tree_rows = pa.concat_tables(batch.rows for batch in batches)
    words = pa.concat_tables(batch.words for batch in batches)
    forest = Forest.from_arrow(tree_rows)

    # The reader adds an artificial root, which is not a word, to a sentence with several roots.
    root_indices = np.repeat(forest.offsets[:-1], forest.tree_sizes)
    is_word = words["is_word"].to_numpy()
    word_indices = np.where(is_word, np.cumsum(is_word) - 1, -1)
    parent_word_indices = word_indices[
        root_indices + forest.positions[root_indices + forest.parents.clip(0)]
    ]
    heads = np.empty(len(root_indices), np.int64)
    heads[root_indices + forest.positions] = np.where(forest.parents < 0, -1, parent_word_indices)
    words = words.filter(is_word)
    starts_token = words["starts_token"].to_numpy()
    return Treebank(
        name=name,
        sentences=rows.convert_to_trees(tree_rows),
        forest=forest,
        offsets=compute_offsets(np.add.reduceat(is_word, forest.offsets[:-1], dtype=np.int64)),
        forms=words["form"].to_pylist(),
        heads=heads[is_word],
        relations=[relation.lower() or "_" for relation in words["relation"].to_pylist()],
        tokens=words["token"].filter(starts_token).to_pylist(),
        token_indices=np.cumsum(starts_token) - 1,
        is_in_multiword_token=words["is_part"].to_numpy(),
        documents=tree_rows["document"].to_pylist(),
        rejected=rejected,
    )


def _load_batches(item: str | os.PathLike[str]) -> tuple[str, list[RowBatch], list[Rejected]]:
    """Return the name of `item`, its non-empty batches in order, and its rejected input."""
    settings = ScanSettings(ReadOptions(reads_words=True), keeps_text=True)
    if isinstance(item, str) and "\t" in item:
        batch = parse_text(item, _TEXT_PATH, settings)
        rejected = list(iter_rejected(batch.report.entries))
        return INLINE_SOURCE, [] if batch.rows is None else [batch], rejected
    argument = os.fspath(item)
    source = replace(parse_source(argument), argument=redact_argument(argument))
    loader = InputLoader([source], settings, requires_trees=False)
    return source.name, loader.load_batches(), loader.rejected
