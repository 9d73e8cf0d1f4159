"""The datasets: treebanks, random trees and Java methods, all reduced to signed shapes."""

import gzip
import json
from functools import cache
from typing import NamedTuple

import numpy as np

import treeembed
from treeembed import Forest

ENGLISH_TREEBANK = "UD_English-EWT"
DISTANT_TREEBANKS = ("UD_Japanese-GSD", "UD_Korean-Kaist", "UD_Icelandic-IcePaHC", "UD_Hindi-HDTB")
QUERY_GROUP_IDS = range(5)


class Dataset(NamedTuple):
    forest: Forest
    texts: np.ndarray

    def select_trees(self, tree_indices):
        return Dataset(self.forest.take(tree_indices), self.texts[tree_indices])


class JavaMethods(NamedTuple):
    """`group_ids` has the clone group of each tree of `query_forest`."""

    query_forest: Forest
    group_ids: np.ndarray
    training_forest: Forest


def load_dataset(inputs):
    result = treeembed.read(inputs)
    return Dataset(
        result.forest.to_shapes(), np.array([tree.text for tree in result.trees], object)
    )


@cache
def load_treebanks(directory):
    paths = sorted(directory.glob("UD_*"))
    return {path.name: load_dataset(path) for path in paths if path.is_dir()}


def generate_dataset(family, reference_path, tree_count, seed, **options):
    sentences = treeembed.generate(family, reference_path, tree_count, seed=seed, **options)
    return load_dataset("".join(sentences))


def split_datasets(datasets, size, rng, max_training_trees=None):
    """Return the training and validation datasets, by class name.

    Up to a quarter of each class is held out. The classes share `max_training_trees` equally. A
    class with fewer trees than its share contributes them all, and training repeats them.
    """
    max_trees_per_class = (max_training_trees or size.training) // len(datasets)
    training = {}
    validation = {}
    for name, dataset in datasets.items():
        permutation = rng.permutation(len(dataset.texts))
        validation_count = min(size.validation, len(permutation) // 4)
        training[name] = dataset.select_trees(permutation[validation_count:][:max_trees_per_class])
        validation[name] = dataset.select_trees(permutation[:validation_count])
    return training, validation


def get_forests(datasets):
    return {name: dataset.forest for name, dataset in datasets.items()}


def concat_forests(datasets):
    return Forest.concat([dataset.forest for dataset in datasets.values()])


def sample_trees(forest, max_count, rng):
    """Return up to `max_count` trees of `forest`, sampled without replacement."""
    return forest.take(rng.permutation(len(forest))[:max_count])


@cache
def load_java_methods(directory):
    """Split BigCloneBench into the methods of `QUERY_GROUP_IDS` and the remainder.

    No shape occurs twice, within or across the two parts.
    """
    path = directory / "methods.jsonl.gz"
    with gzip.open(path, "rt") as file:
        group_by_name = {str(record["id"]): record["group"] for record in map(json.loads, file)}
    result = treeembed.read(path, "java")
    shapes = result.forest.to_shapes()
    # A method without a group gets NaN.
    group_ids = np.array([group_by_name[tree.name] for tree in result.trees], float)
    is_query = np.isin(group_ids, QUERY_GROUP_IDS)
    queries_first = np.argsort(~is_query, kind="stable")
    digests = np.array(shapes.compute_digests())
    _, first_occurrences = np.unique(digests[queries_first], return_index=True)
    unique_indices = np.sort(queries_first[first_occurrences])
    query_indices = unique_indices[is_query[unique_indices]]
    training_indices = unique_indices[~is_query[unique_indices]]
    return JavaMethods(
        query_forest=shapes.take(query_indices),
        group_ids=group_ids[query_indices].astype(int),
        training_forest=shapes.take(training_indices),
    )
