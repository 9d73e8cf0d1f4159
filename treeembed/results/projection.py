"""The data of a probe's sentence plots."""

from typing import NamedTuple

import numpy as np

from treeembed.results.core import Tree

MAX_PLOTTED_WORDS = 120


class SentenceProjection(NamedTuple):
    """The embeddings of one sentence's words.

    Attributes:
        tree: The sentence.
        forms: The words, in surface order.
        path_lengths: The distances in the gold tree, of shape (word, word).
        points_by_title: The points of each embedding, of shape (word, dimension), by plot title.
            The first is that of the probe.
    """

    tree: Tree
    forms: list[str]
    path_lengths: np.ndarray
    points_by_title: dict[str, np.ndarray]
