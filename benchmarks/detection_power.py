"""The sentences per set that a test needs to detect a relation flipped in a tenth of one set.

Both sets are disjoint random samples of one treebank's sentences, without their comments, so the
sentences are the sampling units of every test.
"""

from functools import partial

import numpy as np

import treeembed
from benchmarks.counting_baselines import (
    BASELINES,
    compute_jensen_shannon,
    count_features,
    read_sentences,
)

# These treebanks are in the group "held-out" of `treebanks.csv`.
_CASES = (
    ("UD_Italian-VIT", "amod"),
    ("UD_Italian-VIT", "det"),
    ("UD_Ukrainian-IU", "case"),
    ("UD_Ukrainian-IU", "obj"),
    ("UD_Hebrew-HTB", "amod"),
    ("UD_Irish-IDT", "nsubj"),
    ("UD_Urdu-UDTB", "obj"),
    ("UD_Chinese-GSD", "advmod"),
)
_SET_SIZES = (50, 70, 100, 140, 200, 280, 400, 560, 800, 1130, 1600, 2260, 3200, 4520)
_FLIPPED_SHARE = 0.1
_SIGNIFICANCE_LEVEL = 0.05
_REPEAT_COUNT = 50
# 90% power.
_MAX_MISS_COUNT = 5
_PERMUTATION_COUNT = 199


def flip_relation(sentence, relation):
    """Move the subtree of each dependent with `relation` next to its head, on the other side."""
    order = list(range(len(sentence)))
    for dependent, word in enumerate(sentence):
        if word.relation.partition(":")[0] != relation:
            continue
        subtree = {dependent}
        while added := {i for i in order if sentence[i].head in subtree} - subtree:
            subtree |= added
        was_before = order.index(dependent) < order.index(word.head)
        remaining = [index for index in order if index not in subtree]
        start = remaining.index(word.head) + was_before
        order = remaining[:start] + [i for i in order if i in subtree] + remaining[start:]
    new_indices = {-1: -1} | {old_index: index for index, old_index in enumerate(order)}
    return [sentence[index]._replace(head=new_indices[sentence[index].head]) for index in order]


def format_conllu(sentence):
    lines = (
        f"{index}\t{word.form}\t_\t{word.upos}\t_\t_\t{word.head + 1}\t{word.relation}\t_\t_\n"
        for index, word in enumerate(sentence, 1)
    )
    return "".join(lines) + "\n"


def run_compare(texts, first_indices, second_indices, rng):
    sets = [
        "".join(texts[index] for index in indices) for indices in (first_indices, second_indices)
    ]
    return treeembed.compare(sets, progress=False)[0].p_value


def run_jensen_shannon_test(counts, first_indices, second_indices, rng):
    pooled = counts[np.concatenate([first_indices, second_indices])]
    pooled = pooled[:, np.unique(pooled.indices)]
    is_first = np.tile(np.arange(pooled.shape[0]) < len(first_indices), (1 + _PERMUTATION_COUNT, 1))
    is_first[1:] = rng.permuted(is_first[1:], axis=1)
    first_counts = is_first.astype(np.float32) @ pooled
    divergences = compute_jensen_shannon(first_counts, pooled.sum(axis=0) - first_counts)
    return (divergences >= divergences[0]).mean()


def find_required_size(compute_p_value, is_flippable):
    """Return the smallest of `_SET_SIZES` that has 90% power, as text.

    Sentence `i + len(is_flippable)` is the flipped sentence `i`. All tests get the same samples.
    """
    sizes = [size for size in _SET_SIZES if 2 * size <= len(is_flippable)]
    for size in sizes:
        miss_count = 0
        for repeat in range(_REPEAT_COUNT):
            rng = np.random.default_rng([size, repeat])
            first, second = rng.permutation(len(is_flippable))[: 2 * size].reshape(2, size)
            flipped = np.flatnonzero(is_flippable[second])[: round(_FLIPPED_SHARE * size)]
            second[flipped] += len(is_flippable)
            miss_count += compute_p_value(first, second, rng) > _SIGNIFICANCE_LEVEL
            if miss_count > _MAX_MISS_COUNT:
                break
        else:
            return f"{size:,}"
    return f"over {sizes[-1]:,}"


def measure_detection_power(arguments, scratch_directory, cases=_CASES):
    for name, relation in cases:
        originals = read_sentences(arguments.treebanks / name)
        is_flippable = np.array(
            [any(word.relation.partition(":")[0] == relation for word in s) for s in originals]
        )
        sentences = originals + [flip_relation(sentence, relation) for sentence in originals]
        tests = {"compare": partial(run_compare, list(map(format_conllu, sentences)))}
        for title, list_features in BASELINES.items():
            counts = count_features(map(list_features, sentences))
            tests[f"Jensen-Shannon of {title}"] = partial(run_jensen_shannon_test, counts)
        results = (
            f"{title} {find_required_size(test, is_flippable)}" for title, test in tests.items()
        )
        print(f"{name} {relation}: {'; '.join(results)}", flush=True)
