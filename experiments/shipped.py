"""python -m experiments.shipped TREEBANKS MODEL...: evaluates models on unseen treebanks."""

import sys
import tomllib
from functools import partial
from pathlib import Path

import numpy as np

import treeembed
from experiments import data, methods, uniform

_TRAINING_CORPUS_PATH = Path(__file__).parent.parent / "training/corpus.toml"
_TREES_PER_TREEBANK = 500
_PAIR_COUNT = 2000


def _sample_split(treebank_path, split, rng):
    forest = treeembed.read(next(treebank_path.glob(f"*-{split}.conllu*"))).forest.to_shapes()
    return data.sample_trees(forest, _TREES_PER_TREEBANK, rng)


def main(treebank_directory, *models):
    """Fit a linear language probe on the dev splits, and score it on the test splits."""
    rng = np.random.default_rng(0)
    training_names = tomllib.loads(_TRAINING_CORPUS_PATH.read_text())["treebanks"]
    all_paths = sorted(Path(treebank_directory).glob("UD_*"))
    unseen_paths = [path for path in all_paths if path.name not in training_names]
    dev_forests = [_sample_split(path, "dev", rng) for path in unseen_paths]
    test_forests = [_sample_split(path, "test", rng) for path in unseen_paths]
    test_trees = treeembed.Forest.concat(test_forests)
    forest_a = test_trees.take(rng.integers(len(test_trees), size=_PAIR_COUNT))
    forest_b = test_trees.take(rng.integers(len(test_trees), size=_PAIR_COUNT))
    edit_distances = uniform.compute_distances(forest_a, forest_b)
    print(f"{len(unseen_paths)} treebanks: {', '.join(path.name for path in unseen_paths)}")
    encoders = {model: partial(treeembed.encode, model=model) for model in models}
    for name, encode in (encoders | methods.CONTROL_ENCODERS).items():
        accuracy = methods.score_linear_probe(
            [encode(forest) for forest in dev_forests], [encode(forest) for forest in test_forests]
        )
        distances = uniform.compute_embedding_distances(encode, forest_a, forest_b)
        correlation = uniform.compute_correlation(distances, edit_distances)
        print(f"{name}: language {accuracy:.3f}, correlation with TED {correlation:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
