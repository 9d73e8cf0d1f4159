"""Section 6, on treebanks: tables 4 and 6, figure 5, and the models that other figures use."""

import numpy as np

from experiments import data, methods, texts, uniform
from treeembed import Forest

ENGLISH_HALVES = "EWT A against EWT B"
FIVE_LANGUAGES = "five languages"
ALL_LANGUAGES = "21 languages"
SCENARIOS = (ENGLISH_HALVES, FIVE_LANGUAGES, ALL_LANGUAGES)
# The (family, options) pairs for `treeembed.generate` that each kind mixes in equal parts.
RANDOM_TREE_KINDS = {
    "simple": [(family, {}) for family in ("uniform", "star", "balanced", "linear")],
    "Markov": [("markov", {"order": order}) for order in (3, 5, 10)],
    "context-free": [("context-free", {})],
}
MAX_TREE_SIZES = (2, 4, 6, 8, 10, 15, 20, 25, 30, 40, 50, 60)
# The limit per class and split, because SBERT is slow on a CPU.
_MAX_SBERT_SENTENCES = 150


def get_reference_path(settings, family):
    """Return the corpus that random trees imitate: English for a grammar, else all treebanks."""
    if family == "context-free":
        return settings.treebank_directory / data.ENGLISH_TREEBANK
    return settings.treebank_directory


def _load_classes(settings, scenario, rng):
    """Return the dataset of each class of `scenario`, by class name."""
    treebanks = data.load_treebanks(settings.treebank_directory)
    if scenario == ENGLISH_HALVES:
        english = treebanks[data.ENGLISH_TREEBANK]
        first_half, second_half = np.array_split(rng.permutation(len(english.texts)), 2)
        return {"A": english.select_trees(first_half), "B": english.select_trees(second_half)}
    if scenario == FIVE_LANGUAGES:
        return {name: treebanks[name] for name in (data.ENGLISH_TREEBANK, *data.DISTANT_TREEBANKS)}
    return treebanks


def _score_with_probe(method, training, validation, size, trial):
    """Return the accuracy of a linear probe, for a `method` without a classification head."""
    datasets = [*training.values(), *validation.values()]
    if method == "SBERT":
        vectors = [
            methods.encode_with_sbert(dataset.texts[:_MAX_SBERT_SENTENCES]) for dataset in datasets
        ]
    else:
        forest = Forest.concat([dataset.forest for dataset in datasets])
        if method == "Graph2Vec":
            all_vectors = methods.encode_with_graph2vec(forest, size, trial)
        else:
            all_vectors = methods.CONTROL_ENCODERS[method](forest)
        offsets = np.cumsum([len(dataset.texts) for dataset in datasets])
        vectors = np.split(all_vectors, offsets[:-1])
    return methods.score_linear_probe(vectors[: len(training)], vectors[len(training) :])


def _train_and_score(method, training, validation, settings, trial):
    """Return the model, or None if `method` has none, and its validation scores."""
    if method not in methods.TRAINED_METHODS:
        accuracy = _score_with_probe(method, training, validation, settings.size, trial)
        return None, {"class": accuracy}
    model = methods.train_model(method, data.get_forests(training), settings, trial)
    scores = vars(model.scores(data.get_forests(validation))).copy()
    scores["class"] = scores.pop("tree_class")
    return model, scores


def train_scenario_model(
    settings, trial, scenario=ALL_LANGUAGES, method=methods.OURS, max_training_trees=None, **options
):
    """Return a model of table 4, or a variant with `options`, and its validation datasets."""
    rng = np.random.default_rng(trial)
    classes = _load_classes(settings, scenario, rng)
    training, validation = data.split_datasets(classes, settings.size, rng, max_training_trees)
    model = methods.train_model(method, data.get_forests(training), settings, trial, **options)
    return model, validation


def evaluate_prediction(settings, trial, scenario, method):
    """Table 4. The result of our model on all languages includes the walks of figure 2."""
    rng = np.random.default_rng(trial)
    classes = _load_classes(settings, scenario, rng)
    training, validation = data.split_datasets(classes, settings.size, rng)
    model, result = _train_and_score(method, training, validation, settings, trial)
    if scenario == ALL_LANGUAGES and method == methods.OURS:
        start_forest = validation[data.ENGLISH_TREEBANK].forest.take(range(settings.size.walks))
        result["walks"] = uniform.measure_random_walks(model, start_forest, rng)
    return result


def evaluate_with_all_trees(settings, trial, scenario):
    """Table 4 for our model only, with the training limit applied per treebank, not in total."""
    rng = np.random.default_rng(trial)
    classes = _load_classes(settings, scenario, rng)
    max_training_trees = settings.size.training * len(classes)
    training, validation = data.split_datasets(classes, settings.size, rng, max_training_trees)
    _, scores = _train_and_score(methods.OURS, training, validation, settings, trial)
    return scores


def _generate_random_dataset(kind, reference_path, tree_count, trial):
    families = RANDOM_TREE_KINDS[kind]
    trees_per_family = tree_count // len(families)
    datasets = [
        data.generate_dataset(
            family, reference_path, trees_per_family, seed=100 * trial + index, **options
        )
        for index, (family, options) in enumerate(families)
    ]
    return data.Dataset(
        Forest.concat([dataset.forest for dataset in datasets]),
        np.concatenate([dataset.texts for dataset in datasets]),
    )


def evaluate_against_generated(settings, trial, kind, method):
    """Table 6: classify English against `kind`, which is a random tree kind or a language model."""
    size = settings.size
    rng = np.random.default_rng(trial)
    english = data.load_treebanks(settings.treebank_directory)[data.ENGLISH_TREEBANK]
    if kind in texts.LANGUAGE_MODELS:
        generated = data.load_dataset(texts.parse_generated_text(settings, kind))
    else:
        tree_count = size.training // 2 + 4 * size.validation
        reference_path = get_reference_path(settings, kind)
        generated = _generate_random_dataset(kind, reference_path, tree_count, trial)
    training, validation = data.split_datasets({"English": english, kind: generated}, size, rng)
    model, result = _train_and_score(method, training, validation, settings, trial)
    if model:
        # A very small tree is plausible in both classes, so no classifier can separate those.
        large_trees = {
            name: forest.take(np.flatnonzero(forest.tree_sizes >= 10))
            for name, forest in data.get_forests(validation).items()
        }
        result["class, 10 nodes or more"] = model.scores(large_trees).tree_class
    return result


def measure_diameters(settings, trial, method):
    """Figure 5: the maximum distance among the trees up to each size in `MAX_TREE_SIZES`."""
    from scipy.spatial.distance import pdist

    model, validation = train_scenario_model(settings, trial, method=method)
    tree_count = settings.size.validation
    rng = np.random.default_rng(trial)
    random_datasets = {
        kind: _generate_random_dataset(kind, settings.treebank_directory, tree_count, trial)
        for kind in RANDOM_TREE_KINDS
    }
    context_free = random_datasets.pop("context-free")
    forests = {
        "English-EWT": validation[data.ENGLISH_TREEBANK].forest,
        "all languages": data.concat_forests(validation),
        "context-free": context_free.forest,
        "all simple and Markov": data.concat_forests(random_datasets),
    }
    for name in settings.language_models:
        forests[name] = data.load_dataset(texts.parse_generated_text(settings, name)).forest
    curves = {}
    for name, forest in forests.items():
        sample = data.sample_trees(forest, tree_count, rng)
        vectors = model.encode(sample)
        curves[name] = [
            float(pdist(vectors[sample.tree_sizes <= max_size]).max(initial=0))
            for max_size in MAX_TREE_SIZES
        ]
    return {"diameters": curves}
