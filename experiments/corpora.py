"""Distances between sets of trees: tables 5 and 7, the t-SNE maps, and the parameter sweeps."""

import contextlib
import json
import tempfile
from pathlib import Path

import numpy as np

import treeembed
from experiments import data, methods, sentences, texts, uniform

CZECH_SYSTEM = "UDPipe 2 on Czech-PUD"
PARSER_SYSTEMS = (*texts.PARSERS, CZECH_SYSTEM)
NEURAL_METHODS = ("TreeLSTM", "TreeTransformer", "GCN", methods.OURS)
# The family and options for `treeembed.generate`, by row name.
RANDOM_TREE_SETS = {
    **{family: (family, {}) for family in ("uniform", "star", "balanced", "linear")},
    **{f"Markov, order {order}": ("markov", {"order": order}) for order in (3, 5, 10)},
    "context-free": ("context-free", {}),
}
_LANGUAGE_MODEL_MAP = "English-EWT and language models"
_NO_CLASS_LOSS_MAP = "without it"
MAP_TITLES = {
    "figure3": ["English-EWT and its reparses"],
    "figure4": [_LANGUAGE_MODEL_MAP, "natural and random trees"],
    "figure11": ["with the class loss", _NO_CLASS_LOSS_MAP],
}
TRAINING_SIZES = (500, 1500, *range(2000, 12_001, 1000))
SAMPLE_SIZES = range(250, 2001, 250)
WIDTHS = (64, 96, 128, 192, 256)
CLASS_WEIGHTS = (0.0, 0.1, 0.3, 0.5, 0.6, 0.8, 1.0)


@contextlib.contextmanager
def _save_temporary_model(model):
    """Yield the path of a saved copy of `model`, and delete it afterwards."""
    with tempfile.TemporaryDirectory() as directory:
        yield model.save(Path(directory, "model"))


def _generate_random_sets(settings):
    """Return the path of a cached CoNLL-U file for each of `RANDOM_TREE_SETS`."""
    return {name: _generate_random_set(settings, name) for name in RANDOM_TREE_SETS}


def _generate_random_set(settings, name):
    family, options = RANDOM_TREE_SETS[name]
    reference_path = sentences.get_reference_path(settings, family)
    tree_count = 4 * settings.size.validation

    def create_content():
        return "".join(treeembed.generate(family, reference_path, tree_count, **options)).encode()

    return texts.ensure_cached_file(settings, f"{name}.conllu", create_content)


def _get_treebank_paths(settings):
    directory = settings.treebank_directory
    return {name: directory / name for name in data.load_treebanks(directory)}


def _compare_sets(sets, trial, **options):
    return treeembed.compare(sets, seed=trial, progress=False, **options)


def measure_parser_distances(settings, trial, system):
    """Table 5, for one parser. The neural models are those of table 4 for all languages."""
    if system == CZECH_SYSTEM:
        gold_path = next(settings.czech_directory.glob("*gold*"))
        parsed_path = next(settings.czech_directory.glob("*udpipe*"))
    else:
        gold_path = texts.get_english_path(settings, "test")
        parsed_path = texts.reparse_english(settings, system)
    (score,) = treeembed.parsers(gold_path, parsed_path)
    gold, parsed = (forest.to_shapes() for forest in treeembed.align(gold_path, parsed_path))
    result = {"UAS": score.uas, "Shipped paper model": score.distance}
    for name, metric in ({"TED": "ted"} | uniform.METRICS).items():
        result[name] = float(uniform.compute_distances(gold, parsed, metric).mean())
    encoders = {
        method: sentences.train_scenario_model(settings, trial, method=method)[0].encode
        for method in NEURAL_METHODS
    }
    for name, encode in (encoders | methods.CONTROL_ENCODERS).items():
        result[name] = float(uniform.compute_embedding_distances(encode, gold, parsed).mean())
    return result


def measure_distances_from_english(settings, trial, row_group):
    """Table 7, for one group of rows. The row of English is the distance between its halves."""
    if row_group == "treebanks":
        paths = _get_treebank_paths(settings)
    elif row_group == "random trees":
        paths = _generate_random_sets(settings)
    elif row_group in texts.LANGUAGE_MODELS:
        paths = {row_group: texts.parse_generated_text(settings, row_group)}
    else:
        paths = {row_group: texts.reparse_english(settings, row_group)}
    size = settings.size
    model, _ = sentences.train_scenario_model(settings, trial)
    rows = {}
    with _save_temporary_model(model) as model_path:
        for name, path in paths.items():
            sets = {"English": settings.treebank_directory / data.ENGLISH_TREEBANK, "other": path}
            comparison = _compare_sets(
                sets, trial, model=model_path, sample=size.validation // 2, trials=size.draws
            )
            (embedding_pair,) = comparison
            (ted_pair,) = _compare_sets(
                sets,
                trial,
                metric="ted",
                labels="shape",
                sample=max(2, size.validation // 5),
                trials=size.draws,
            )
            rows[name] = {
                "trees": comparison.sets[1].trees,
                "length alone": embedding_pair.length_distance,
                "TED": ted_pair.distance,
                "Ours": embedding_pair.distance,
                "divergence": embedding_pair.divergence,
            }
    return {"rows": rows}


def _get_map_sets(settings, title):
    """Return the path of each set on the map `title`, by label."""
    if title in MAP_TITLES["figure11"]:
        return {
            name.removeprefix("UD_").partition("-")[0]: path
            for name, path in _get_treebank_paths(settings).items()
        }
    sets = {"English-EWT": texts.get_english_path(settings, "test")}
    if title in MAP_TITLES["figure3"]:
        parsers = [texts.UDPIPE_PARSERS[0], texts.UDPIPE_PARSERS[-1]]
        if settings.spacy_model:
            parsers.append("spaCy")
        return sets | {name: texts.reparse_english(settings, name) for name in parsers}
    if title == _LANGUAGE_MODEL_MAP:
        names = settings.language_models
        return sets | {name: texts.parse_generated_text(settings, name) for name in names}
    return {"all languages": settings.treebank_directory} | _generate_random_sets(settings)


def compute_tree_map(settings, trial, title):
    """One panel of figure 3, 4 or 11."""
    sets = _get_map_sets(settings, title)
    if len(sets) < 2:
        return {"points": []}
    options = {"class_weight": 0} if title == _NO_CLASS_LOSS_MAP else {}
    model, _ = sentences.train_scenario_model(settings, trial, **options)
    sample_size = settings.size.validation // 2
    with _save_temporary_model(model) as model_path:
        comparison = _compare_sets(sets, trial, model=model_path, sample=sample_size, trials=1)
    points = comparison.map(3 * settings.size.validation)
    return {"points": [(point.set, point.x, point.y) for point in points]}


def evaluate_training_size(settings, trial, scenario, tree_count):
    """Supplement E: the distance between held-out sets, for one size of the training set."""
    scaled_count = max(10, int(tree_count) * settings.size.training // 10_000)
    model, validation = sentences.train_scenario_model(
        settings, trial, scenario, max_training_trees=scaled_count
    )
    sample_size = min(len(dataset.texts) for dataset in validation.values()) // 2
    with tempfile.TemporaryDirectory() as directory, _save_temporary_model(model) as model_path:
        sets = {name: Path(directory, f"{name}.jsonl") for name in validation}
        for name, path in sets.items():
            records = (
                json.dumps({"id": f"{name}{index}", "parents": heads})
                for index, heads in enumerate(uniform.iter_head_indices(validation[name].forest))
            )
            path.write_text("\n".join(records))
        comparison = _compare_sets(sets, trial, model=model_path, sample=sample_size)
    first_set_pairs = [pair for pair in comparison if pair.a == comparison.names[0]]
    return {
        "distance": float(np.mean([pair.distance for pair in first_set_pairs])),
        "divergence": float(np.mean([pair.divergence for pair in first_set_pairs])),
    }


def evaluate_sample_sizes(settings, trial, treebank_name):
    """Supplement F, for English and one treebank, at each size that allows two disjoint samples."""
    directory = settings.treebank_directory
    sets = {name: directory / name for name in (data.ENGLISH_TREEBANK, treebank_name)}
    max_sample_size = min(len(data.load_treebanks(directory)[name].texts) for name in sets) // 2
    model, _ = sentences.train_scenario_model(settings, trial, sentences.FIVE_LANGUAGES)
    rows = {}
    with _save_temporary_model(model) as model_path:
        for full_sample_size in SAMPLE_SIZES:
            sample_size = full_sample_size * settings.size.validation // 1000
            if sample_size <= max_sample_size:
                (pair,) = _compare_sets(sets, trial, model=model_path, sample=sample_size)
                rows[f"{treebank_name}, {sample_size}"] = {
                    "distance": pair.distance,
                    "spread": pair.spread,
                    "divergence": pair.divergence,
                }
    return {"rows": rows}


def evaluate_width_and_class_weight(settings, trial, width, class_weight):
    """Supplement G. If `class_weight` is 0, a linear probe replaces the classification head."""
    options = {
        "width": int(width) * settings.size.options.get("width", 256) // 256,
        "class_weight": float(class_weight),
    }
    if not options["class_weight"]:
        options["pooling"] = "tree-vector"
    model, validation = sentences.train_scenario_model(
        settings, trial, sentences.FIVE_LANGUAGES, **options
    )
    scores = model.scores(data.get_forests(validation))
    class_accuracy = scores.tree_class
    if class_accuracy is None:
        class_vectors = [model.encode(dataset.forest) for dataset in validation.values()]
        class_accuracy = methods.score_linear_probe(
            [vectors[::2] for vectors in class_vectors],
            [vectors[1::2] for vectors in class_vectors],
        )
    return {
        "position": scores.position,
        "parent": scores.parent,
        "class": class_accuracy,
        "score": 0.2 * scores.position + 0.2 * scores.parent + 0.6 * class_accuracy,
    }
