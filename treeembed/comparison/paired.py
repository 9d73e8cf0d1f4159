"""The sentence-by-sentence comparison of two aligned sets."""

import numpy as np

from treeembed.common.errors import TreeembedError
from treeembed.comparison.alignment import NO_ALIGNMENT_REASON, Alignment
from treeembed.comparison.examples import build_example
from treeembed.comparison.pairwise import PairwiseEstimator
from treeembed.results.paired import PairedComparison, SentencePair
from treeembed.store.rows import convert_to_trees

_EXAMPLE_COUNT = 10
_BLOCK_PAIR_COUNT = 10_000


def compare_sentences(
    estimator: PairwiseEstimator, alignment: Alignment, a: int, b: int
) -> PairedComparison:
    """Compare the translations in the sets with the indices `a` and `b`."""
    set_a, set_b = estimator.sets[a], estimator.sets[b]
    if not alignment.is_aligned[a, b]:
        raise TreeembedError(
            f'"{set_a.name}" and "{set_b.name}" are not aligned: {NO_ALIGNMENT_REASON}'
        )
    ids, indices_a, indices_b = alignment.match_sentences(a, b)
    points = np.stack([estimator.points[a][indices_a], estimator.points[b][indices_b]])
    blocks = np.array_split(points, 1 + len(ids) // _BLOCK_PAIR_COUNT, axis=1)
    costs = np.concatenate([estimator.metric.compute_pair_costs(*block) for block in blocks])
    order = np.lexsort([np.array(ids), -costs])
    indices_a, indices_b = indices_a[order], indices_b[order]
    sentences = map(
        SentencePair,
        [ids[index] for index in order.tolist()],
        costs[order].tolist(),
        convert_to_trees(set_a.pool.rows.take(indices_a)),
        convert_to_trees(set_b.pool.rows.take(indices_b)),
    )
    examples = [
        (build_example(set_a.pool, index_a), build_example(set_b.pool, index_b))
        for index_a, index_b in np.column_stack([indices_a, indices_b])[:_EXAMPLE_COUNT].tolist()
    ]
    return PairedComparison(set_a.name, set_b.name, float(costs.mean()), list(sentences), examples)
