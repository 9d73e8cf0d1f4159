"""The units of work that each table and figure requires. Some units are shared."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from experiments import clones, corpora, data, sentences, texts, uniform
from experiments.methods import CONTROL_ENCODERS, OURS, TRAINED_METHODS

# The prefix of each function's result files. Changing one invalidates saved results.
_FILE_PREFIXES = {
    clones.evaluate_retrieval: "clones-retrieval",
    corpora.measure_parser_distances: "corpora-parser_distances",
    corpora.measure_distances_from_english: "corpora-from_english",
    corpora.compute_tree_map: "corpora-tree_map",
    corpora.evaluate_training_size: "corpora-training_size",
    corpora.evaluate_sample_sizes: "corpora-sample_size",
    corpora.evaluate_width_and_class_weight: "corpora-width_and_weight",
    sentences.evaluate_prediction: "sentences-prediction",
    sentences.evaluate_with_all_trees: "sentences-all_trees",
    sentences.evaluate_against_generated: "sentences-against_random",
    sentences.measure_diameters: "sentences-diameters",
    uniform.measure_correlations: "uniform-correlations",
    uniform.evaluate_hyperparameters: "uniform-search",
    uniform.measure_latency: "uniform-timing",
}


class Unit(NamedTuple):
    """The call `function(settings, trial, *arguments)`, whose result is JSON-serializable."""

    function: Callable[..., dict]
    arguments: tuple[str, ...]

    @property
    def file_prefix(self):
        return _FILE_PREFIXES[self.function]

    @property
    def is_timing(self):
        return self.function is uniform.measure_latency


def _create_units(function, *argument_lists):
    """Return a unit for each combination of one argument from each of `argument_lists`."""
    return [Unit(function, tuple(map(str, arguments))) for arguments in product(*argument_lists)]


_TRAINED_PREDICTORS = [name for name in TRAINED_METHODS if not name.endswith(("order", "vector"))]
_TRAINED_RETRIEVERS = ["Language only", "Code only", "Mixed", *clones.POOLING_VARIANTS]

PLAN = {
    "table2": _create_units(
        uniform.measure_latency, ["zss", "APTED", "Our TED", *uniform.METRICS, OURS]
    ),
    "table3": _create_units(
        uniform.measure_correlations,
        [*TRAINED_METHODS, "Graph2Vec", *uniform.METRICS, *CONTROL_ENCODERS],
    ),
    "table4": _create_units(
        sentences.evaluate_prediction,
        sentences.SCENARIOS,
        [*_TRAINED_PREDICTORS, "Graph2Vec", "SBERT", *CONTROL_ENCODERS],
    ),
    "table4-all-trees": _create_units(
        sentences.evaluate_with_all_trees, [sentences.FIVE_LANGUAGES, sentences.ALL_LANGUAGES]
    ),
    "table6": _create_units(
        sentences.evaluate_against_generated,
        [*sentences.RANDOM_TREE_KINDS, *texts.LANGUAGE_MODELS],
        [OURS, *CONTROL_ENCODERS],
    ),
    "figure2": [
        Unit(uniform.measure_correlations, (OURS,)),
        Unit(sentences.evaluate_prediction, (sentences.ALL_LANGUAGES, OURS)),
    ],
    "figure5": [Unit(sentences.measure_diameters, (OURS,))],
    "figure6": _create_units(
        clones.evaluate_retrieval,
        [*_TRAINED_RETRIEVERS, "Shipped paper model", "Random", *CONTROL_ENCODERS],
    ),
    "table5": _create_units(corpora.measure_parser_distances, corpora.PARSER_SYSTEMS),
    "table7": _create_units(
        corpora.measure_distances_from_english,
        ["treebanks", *texts.PARSERS, "random trees", *texts.LANGUAGE_MODELS],
    ),
    **{
        name: _create_units(corpora.compute_tree_map, titles)
        for name, titles in corpora.MAP_TITLES.items()
    },
    "sweep-k": _create_units(
        corpora.evaluate_training_size,
        [sentences.ENGLISH_HALVES, sentences.FIVE_LANGUAGES],
        corpora.TRAINING_SIZES,
    ),
    "sweep-s": _create_units(corpora.evaluate_sample_sizes, data.DISTANT_TREEBANKS),
    "sweep-h-alpha": _create_units(
        corpora.evaluate_width_and_class_weight, corpora.WIDTHS, corpora.CLASS_WEIGHTS
    ),
    "search": _create_units(uniform.evaluate_hyperparameters, uniform.HYPERPARAMETER_VARIANTS),
}
