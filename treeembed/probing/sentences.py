"""The train, dev and test splits of a treebank, and batches of sentences of equal length."""

import math
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xxhash

from treeembed.common.arrays import Int64Array, concatenate_ranges, hash_splitmix64
from treeembed.common.errors import TreeembedError
from treeembed.loading.inline_inputs import log_rejected
from treeembed.loading.treebank import Treebank, read_treebank
from treeembed.probing.embeddings import path_lengths

_MAX_SENTENCE_WORDS = 2000
_MAX_BATCH_WORD_PAIRS = 10**6
_MIN_TRAINING_SENTENCES = 10
_SPLIT_NAMES = ("train", "dev", "test")
_SPLIT_NAME_PATTERN = re.compile(r"(?:^|[-_./])(train|dev|test)(?=[-_./])", re.IGNORECASE)


class SentenceBatch(NamedTuple):
    """Sentences of equal length.

    Attributes:
        word_indices: Indices into the treebank's words, of shape (sentence, word).
        path_lengths: Distances in the gold tree, of shape (sentence, word, word).
        depths: Depths in the gold tree, of shape (sentence, word).
    """

    word_indices: Int64Array
    path_lengths: np.ndarray
    depths: np.ndarray


def load_treebank(treebank_input: str | os.PathLike[str]) -> Treebank:
    """Read a treebank, log its rejected sentences, and enforce the limit on sentence length."""
    treebank = read_treebank(treebank_input)
    log_rejected(treebank.rejected)
    longest = treebank.sentences[int(treebank.forest.tree_sizes.argmax())]
    if longest.size > _MAX_SENTENCE_WORDS:
        raise TreeembedError(
            f"{longest.place}: the sentence exceeds the limit of {_MAX_SENTENCE_WORDS:,} words"
        )
    return treebank


def get_word_indices(treebank: Treebank, sentence_indices: Int64Array) -> Int64Array:
    word_counts = np.diff(treebank.offsets)
    return concatenate_ranges(treebank.offsets[sentence_indices], word_counts[sentence_indices])


def _parse_split_names(treebank: Treebank) -> np.ndarray:
    """Return the last split name in each sentence's path, or "train" if there is none."""
    matches_by_sentence = (_SPLIT_NAME_PATTERN.findall(tree.path) for tree in treebank.sentences)
    names = [matches[-1].lower() if matches else "train" for matches in matches_by_sentence]
    return np.array(names, "U5")


def select_test_split(treebank: Treebank) -> Int64Array:
    """Return the indices of the test split, or of all sentences if no path names that split."""
    is_test = _parse_split_names(treebank) == "test"
    return np.flatnonzero(is_test) if is_test.any() else np.arange(len(is_test))


def compute_fingerprints(treebank: Treebank, sentence_indices: Int64Array) -> Int64Array:
    trees = (treebank.sentences[index] for index in sentence_indices)
    hashes = [xxhash.xxh3_64_intdigest(f"{tree.name}\0{tree.text}".encode()) for tree in trees]
    return np.array(hashes, np.uint64).view(np.int64)


def split_treebank(treebank: Treebank, seed: int) -> list[Int64Array]:
    """Return the sentence indices of the train, dev and test splits, according to the paths.

    The first split that has a file is used for training. A split without a file is a random 10% of
    the training split.
    """
    splits = _parse_split_names(treebank)
    first_name = next(name for name in _SPLIT_NAMES if (splits == name).any())
    splits[splits == first_name] = "train"
    train_indices = np.flatnonzero(splits == "train")
    if len(train_indices) < _MIN_TRAINING_SENTENCES:
        raise TreeembedError(
            f"a probe needs at least {_MIN_TRAINING_SENTENCES} training sentences, "
            f"got {len(train_indices)}"
        )
    shuffled = train_indices[np.argsort(hash_splitmix64(train_indices.astype(np.uint64), seed))]
    for name, fold in zip(_SPLIT_NAMES[1:], np.array_split(shuffled, 10), strict=False):
        if not (splits == name).any():
            splits[fold] = name
    return [np.flatnonzero(splits == name) for name in _SPLIT_NAMES]


def iter_batches(
    treebank: Treebank, sentence_indices: Int64Array, max_batch_size: int
) -> Iterator[SentenceBatch]:
    """Group the sentences by length. A sentence of one word has no distances, and is skipped."""
    word_counts = np.diff(treebank.offsets)[sentence_indices]
    for word_count in np.unique(word_counts[word_counts > 1]).tolist():
        indices = sentence_indices[word_counts == word_count]
        batch_size = max(1, min(max_batch_size, _MAX_BATCH_WORD_PAIRS // word_count**2))
        for batch_indices in np.array_split(indices, math.ceil(len(indices) / batch_size)):
            yield _build_batch(treebank, batch_indices, word_count)


def _build_batch(
    treebank: Treebank, sentence_indices: Int64Array, word_count: int
) -> SentenceBatch:
    forest = treebank.forest.take(sentence_indices)
    positions_by_tree = np.split(forest.positions, forest.offsets[1:-1])
    word_distances, depths = [], []
    for node_distances, positions in zip(path_lengths(forest), positions_by_tree, strict=True):
        # A synthetic root has the first position, and is not a word.
        nodes = np.argsort(positions)[-word_count:]
        word_distances.append(node_distances[np.ix_(nodes, nodes)])
        depths.append(node_distances[0, nodes])
    return SentenceBatch(
        treebank.offsets[sentence_indices][:, None] + np.arange(word_count),
        np.array(word_distances, np.float32),
        np.array(depths, np.float32),
    )
