"""How well the default divergence between treebanks reflects genealogy and syntactic typology.

`treebanks.csv` has each treebank's WALS genus, and its group. The representation was developed on
the group "development", and revised once after its first evaluation on the group "held-out".
"""

import csv
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import pearsonr, spearmanr

import treeembed
from benchmarks.counting_baselines import (
    BASELINES,
    compute_jensen_shannon,
    count_features,
    read_sentences,
)

_TREEBANKS_PATH = Path(__file__).with_name("treebanks.csv")
_MANTEL_PERMUTATION_COUNT = 999


def measure_typology(arguments, scratch_directory, seeds=(0, 1, 2), **options):
    """Score `compare` and the baselines on the treebanks that `compare` does not exclude."""
    with _TREEBANKS_PATH.open() as lines:
        rows_by_name = {row["name"]: row for row in csv.DictReader(lines)}
    directories = {path.name: path for path in sorted(arguments.treebanks.glob("UD_*"))}
    for seed in seeds:
        comparison = treeembed.compare(directories, seed=seed, progress=False, **options)
        rows = [rows_by_name[name] for name in comparison.names]
        print_scores(f"compare, seed {seed}", comparison.matrix("divergence"), rows)
    print(f"{len(rows)} of {len(directories)} treebanks, samples of {comparison[0].sample}")
    for title, matrix in compute_baselines([directories[name] for name in comparison.names]):
        print_scores(f"Jensen-Shannon of {title}", matrix, rows)


def compute_baselines(directories):
    """Yield the title and the matrix of each baseline, over all sentences."""
    treebanks = [read_sentences(directory) for directory in directories]
    for title, list_features in BASELINES.items():
        counts = count_features(
            (feature for sentence in sentences for feature in list_features(sentence))
            for sentences in treebanks
        ).toarray()
        yield title, np.array([compute_jensen_shannon(row, counts) for row in counts])


def print_scores(title, matrix, rows):
    """Another treebank of the same language counts neither as a neighbor nor as a relative."""
    names, codes, genera = (
        np.array([row[column] for row in rows]) for column in ("name", "iso_639_3", "genus")
    )
    languages = np.array([name.removeprefix("UD_").partition("-")[0] for name in names])
    is_other_language = languages[:, None] != languages
    has_relative = ((genera[:, None] == genera) & is_other_language).any(axis=1)
    nearest = np.where(is_other_language, matrix, np.inf).argmin(axis=1)
    missed = np.flatnonzero(has_relative & (genera[nearest] != genera))

    is_in_uriel, uriel_distances = compute_uriel_distances(codes)
    subset = np.ix_(is_in_uriel, is_in_uriel)
    pearson, spearman, p_value = run_mantel_test(
        matrix[subset], uriel_distances, np.triu(is_other_language[subset])
    )
    print(
        f"{title}: nearest of the same genus {has_relative.sum() - len(missed)} of "
        f"{has_relative.sum()}; Mantel r {pearson:.3f}, rank {spearman:.3f}, p {p_value:.3f}, "
        f"over {is_in_uriel.sum()} treebanks"
    )
    misses = (f"{languages[index]} to {languages[nearest[index]]}" for index in missed)
    print(f"  missed: {', '.join(misses)}", flush=True)


def compute_uriel_distances(codes):
    """Return which ISO 639-3 `codes` URIEL has, and the cosine distances of their `syntax_knn`."""
    # Importing lang2vec requires `pkg_resources`, which setuptools no longer has.
    path = distribution("lang2vec").locate_file("lang2vec/data/feature_predictions.npz")
    with np.load(path) as database:
        indices_by_code = {code: index for index, code in enumerate(database["langs"])}
        vectors = database["data"][:, np.char.startswith(database["feats"], "S_"), 0]
    vectors = vectors[[indices_by_code[code] for code in codes if code in indices_by_code]]
    return np.isin(codes, list(indices_by_code)), cdist(vectors, vectors, "cosine")


def run_mantel_test(first, second, is_included):
    """Return Pearson's r, Spearman's rho and the p-value of r, over the cells `is_included`."""
    rng = np.random.default_rng(0)
    observed = pearsonr(first[is_included], second[is_included]).statistic
    exceeding_count = 1
    for _ in range(_MANTEL_PERMUTATION_COUNT):
        order = rng.permutation(len(first))
        permuted = first[np.ix_(order, order)][is_included]
        exceeding_count += np.corrcoef(permuted, second[is_included])[0, 1] >= observed
    rank_correlation = spearmanr(first[is_included], second[is_included]).statistic
    return observed, rank_correlation, exceeding_count / (1 + _MANTEL_PERMUTATION_COUNT)
