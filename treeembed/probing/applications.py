"""Applications of a fitted probe: scores, distances by relation, plots and predicted trees."""

import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial.distance import cdist

from treeembed.common.arrays import Int64Array
from treeembed.common.errors import TreeembedError
from treeembed.loading.treebank import Treebank
from treeembed.probing import embeddings, metrics, sentences
from treeembed.probing.fitting import FittedProbe, score_layers
from treeembed.results.probing import ProbeScore, RelationDistance
from treeembed.results.projection import MAX_PLOTTED_WORDS, SentenceProjection

_PREFERRED_PLOT_WORD_COUNTS = range(8, 26)


def score_probe(fitted: FittedProbe, treebank: Treebank) -> list[ProbeScore]:
    """Score the chain baseline, the input layer and the selected layer on held-out sentences."""
    sentence_indices = fitted.select_held_out(treebank)
    layers = sorted({0, fitted.layer})
    probes = {layer: fitted.probes[layer] for layer in layers}
    activations = fitted.load_activations(treebank, sentence_indices, layers)
    return score_layers(treebank, sentence_indices, probes, activations)


def measure_relations(fitted: FittedProbe, treebank: Treebank) -> list[RelationDistance]:
    """Return the mean squared distance from dependent to head for each relation."""
    sentence_indices = fitted.select_held_out(treebank)
    projections = fitted.iter_projections(treebank, sentence_indices)
    squared_distances = []
    for sentence_index, (points, _) in zip(sentence_indices, projections, strict=True):
        heads = _get_sentence_heads(treebank, sentence_index)
        squared_distances.append(np.square(points - points[heads]).sum(1)[heads >= 0])
    word_indices = sentences.get_word_indices(treebank, sentence_indices)
    dependents = word_indices[treebank.heads[word_indices] >= 0]
    distances = metrics.aggregate_by_relation(
        treebank, dependents, np.concatenate(squared_distances)
    )
    if not distances:
        raise TreeembedError(
            f"{treebank.name} has too few sentences for a confidence interval of any relation"
        )
    return distances


def _get_sentence_heads(treebank: Treebank, sentence_index: int) -> Int64Array:
    """Return the heads as indices within the sentence, with -1 for a root."""
    start, end = treebank.offsets[sentence_index : sentence_index + 2]
    return np.maximum(treebank.heads[start:end] - start, -1)


def export_trees(fitted: FittedProbe, treebank: Treebank) -> Iterator[str]:
    """Yield minimum spanning trees as CoNLL-U, rooted at the word of lowest predicted depth."""
    projections = fitted.iter_projections(treebank, np.arange(len(treebank.sentences)))
    for sentence_index, (points, depths) in enumerate(projections):
        start, end = treebank.offsets[sentence_index : sentence_index + 2].tolist()
        forms = treebank.forms[start:end]
        is_word = np.array([not _is_punctuation(form) for form in forms])
        root = int(np.where(is_word, depths, np.inf).argmin())
        heads = metrics.compute_spanning_tree(cdist(points, points), is_word, root)
        tree = treebank.sentences[sentence_index]
        token_indices = treebank.token_indices[start:end]
        lines = [f"# sent_id = {tree.name}", f"# text = {tree.text}"]
        for index, (form, head, token) in enumerate(zip(forms, heads, token_indices, strict=True)):
            word_ids = np.flatnonzero(token_indices == token) + 1
            if len(word_ids) > 1 and word_ids[0] == index + 1:
                lines.append(f"{word_ids[0]}-{word_ids[-1]}\t{treebank.tokens[token]}" + "\t_" * 8)
            relation = "root" if head < 0 else "dep" if is_word[index] else "punct"
            lines.append(f"{index + 1}\t{form or '_'}\t_\t_\t_\t_\t{head + 1}\t{relation}\t_\t_")
        yield "\n".join(lines) + "\n\n"


def _is_punctuation(form: str) -> bool:
    """In CoNLL-U, "_" is the placeholder for an omitted form."""
    return form != "_" and all(unicodedata.category(character)[0] == "P" for character in form)


def select_sentences(treebank: Treebank, sentence_ids: Sequence[str], count: int) -> Int64Array:
    """Return the indices of `sentence_ids`, or else of `count` evenly spaced test sentences."""
    index_by_id: dict[str, int] = {}
    for index, tree in enumerate(treebank.sentences):
        index_by_id.setdefault(tree.name, index)
    if unknown_ids := set(sentence_ids) - index_by_id.keys():
        raise TreeembedError(
            f'{treebank.name} has no sentence with the sent_id "{min(unknown_ids)}"'
        )
    word_counts = np.diff(treebank.offsets)
    if sentence_ids:
        selected = np.array([index_by_id[name] for name in dict.fromkeys(sentence_ids)])
    else:
        candidates = sentences.select_test_split(treebank)
        preferred = candidates[np.isin(word_counts[candidates], _PREFERRED_PLOT_WORD_COUNTS)]
        if len(preferred) >= count:
            candidates = preferred
        positions = np.linspace(0, len(candidates), count, endpoint=False).astype(int)
        selected = candidates[np.unique(positions)]
    if word_counts[selected].max() > MAX_PLOTTED_WORDS:
        raise TreeembedError(
            f"a plot is limited to {MAX_PLOTTED_WORDS} words; "
            "select a shorter sentence with `sentences`"
        )
    return selected


def project_sentences(
    fitted: FittedProbe, treebank: Treebank, sentence_indices: Int64Array, seed: int
) -> Iterator[SentenceProjection]:
    """Yield each sentence's points under the probe and under three reference embeddings."""
    projections = fitted.iter_projections(treebank, sentence_indices)
    for index, (points, _) in zip(sentence_indices, projections, strict=True):
        tree = treebank.forest.take([index])
        word_count, dimension = points.shape
        nodes = np.argsort(tree.positions)[-word_count:]
        points_by_title = {
            f"{fitted.model.rpartition('/')[2]}, layer {fitted.layer}": points,
            "exact Pythagorean": embeddings.pythagorean(tree)[0][nodes],
            "random branching": embeddings.random_branching(tree, dimension, seed)[0][nodes],
            "random points": np.random.default_rng(seed).normal(0, dimension**-0.5, points.shape),
        }
        forms = treebank.forms[treebank.offsets[index] : treebank.offsets[index + 1]]
        path_lengths = embeddings.path_lengths(tree)[0][np.ix_(nodes, nodes)]
        yield SentenceProjection(treebank.sentences[index], forms, path_lengths, points_by_title)
