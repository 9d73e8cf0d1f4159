"""Whether `compare` puts the two halves of a repository, or of a bracketed text, nearest."""

from collections import Counter

import numpy as np

import treeembed

_HALF_TREE_COUNT = 120
_MODELS = ("features", "search", "paper")


def split_repository(directory, rng):
    """Return the functions of the main language, split between files at about the middle."""
    trees = treeembed.read(directory)
    ((language, _),) = Counter(tree.language for tree in trees.trees).most_common(1)
    indices = np.flatnonzero([tree.language == language for tree in trees.trees])
    _, files = np.unique([trees.trees[index].path for index in indices], return_inverse=True)
    ranks = rng.permutation(files.max() + 1)[files]
    is_first = ranks < np.median(ranks)
    return trees.forest.take(indices[is_first]), trees.forest.take(indices[~is_first])


def split_text(path):
    forest = treeembed.read(path).forest
    return [forest.take(indices) for indices in np.array_split(np.arange(len(forest)), 2)]


def print_nearest_half_counts(title, half_pairs, rng, models=_MODELS):
    sets = [
        half.take(rng.permutation(len(half))[:_HALF_TREE_COUNT])
        for halves in half_pairs
        if min(map(len, halves)) >= _HALF_TREE_COUNT
        for half in halves
    ]

    def print_count(method, matrix):
        nearest = (matrix + np.diag([np.inf] * len(sets))).argmin(axis=1)
        count = (nearest == np.arange(len(sets)) ^ 1).sum()
        print(f"{title}, {method}: {count} of {len(sets)} are nearest their other half", flush=True)

    for model in models:
        comparison = treeembed.compare(sets, model=model, progress=False)
        print_count(model, comparison.matrix("divergence"))
        if model == "features":
            print_count("Jensen-Shannon", comparison.matrix("jensen_shannon"))


def measure_source_halves(arguments, scratch_directory):
    rng = np.random.default_rng(0)
    if arguments.repositories:
        directories = sorted(arguments.repositories.glob("*/*/"))
        print_nearest_half_counts("code", [split_repository(d, rng) for d in directories], rng)
    if arguments.brackets:
        paths = sorted(arguments.brackets.iterdir())
        print_nearest_half_counts("brackets", list(map(split_text, paths)), rng)
