"""A CoNLL-U parser and the Jensen-Shannon baselines, which share no code with treeembed."""

import gzip
from typing import NamedTuple

import numpy as np
from scipy import sparse


class Word(NamedTuple):
    """`head` is a 0-based index into the sentence, or -1 for the root."""

    form: str
    upos: str
    head: int
    relation: str


def read_sentences(treebank_directory):
    """Return each sentence of the CoNLL-U files in `treebank_directory`, as a list of words."""
    sentences = []
    for path in sorted(treebank_directory.glob("*.conllu*")):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for block in data.decode().split("\n\n"):
            rows = [line.split("\t") for line in block.split("\n")]
            words = [
                Word(row[1], row[3], int(row[6]) - 1, row[7]) for row in rows if row[0].isdigit()
            ]
            if words:
                sentences.append(words)
    return sentences


def list_trigrams(sentence):
    tags = ["<s>", *(word.upos for word in sentence), "</s>"]
    return list(zip(tags, tags[1:], tags[2:], strict=False))


def list_arcs(sentence):
    """Return (head UPOS, relation, UPOS, side) for each word but the root."""
    return [
        (sentence[word.head].upos, word.relation.partition(":")[0], word.upos, index < word.head)
        for index, word in enumerate(sentence)
        if word.head >= 0
    ]


BASELINES = {"UPOS trigrams": list_trigrams, "arcs": list_arcs}


def count_features(feature_lists):
    """Return a sparse matrix with one row of counts for each of `feature_lists`."""
    columns_by_feature = {}
    rows, columns = [], []
    for row, features in enumerate(feature_lists):
        for feature in features:
            rows.append(row)
            columns.append(columns_by_feature.setdefault(feature, len(columns_by_feature)))
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)))


def compute_jensen_shannon(first_counts, second_counts):
    """Return the divergence in bits along the last axis."""

    def compute_entropy(masses):
        return -(masses * np.log2(np.where(masses > 0, masses, 1))).sum(axis=-1, dtype=np.float64)

    p, q = (counts / counts.sum(axis=-1, keepdims=True) for counts in (first_counts, second_counts))
    return compute_entropy((p + q) / 2) - (compute_entropy(p) + compute_entropy(q)) / 2
