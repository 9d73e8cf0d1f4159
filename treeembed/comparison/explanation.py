"""Why two sets differ: construction rates, and the trees with the highest transport cost."""

import math

import numpy as np
from scipy.special import softmax

from treeembed.comparison.construction_index import ConstructionIndex
from treeembed.comparison.examples import build_example
from treeembed.comparison.keyness import PairKeyness, compute_keyness, select_key_rows
from treeembed.comparison.pairwise import PairwiseEstimates, PairwiseEstimator
from treeembed.comparison.tree_sample import TreeSample
from treeembed.distances import sinkhorn
from treeembed.results.comparison import SetPair
from treeembed.results.explanation import SIGNIFICANCE_LEVEL, Construction, Explanation, Move

_MAX_CONSTRUCTIONS = 8
_MAX_MOVES = 3
_MAX_TRANSPORTED_TREES = 2000
_DISAGREEMENT_NOTE = (
    "The test of the whole distributions is not significant, but some constructions are. That test "
    "sums all differences between samples, so it can miss one that is confined to a few "
    "constructions. Each construction has its own test on the whole sets, adjusted for the number "
    "of constructions but not for the number of pairs."
)


class Explainer:
    """Explains pairs of sets, which are identified by their indices in `estimator.sets`."""

    def __init__(
        self, estimator: PairwiseEstimator, estimates: PairwiseEstimates, index: ConstructionIndex
    ) -> None:
        self._estimator = estimator
        self._estimates = estimates
        self._index = index

    def explain_pair(self, a: int, b: int, pair: SetPair) -> Explanation:
        sets = self._estimator.sets
        names = sets[a].name, sets[b].name
        is_testable = pair.p_adjusted is not None
        counts_a, counts_b = map(self._index.get_counts, names)
        keyness = compute_keyness(counts_a, counts_b, is_testable)
        in_a, in_b = (self._list_constructions(keyness, names[side], side) for side in (0, 1))
        # As in `PairwiseEstimator`, the set with the lower hash contributes its first half.
        if sets[a].hash <= sets[b].hash:
            moves_from_a, moves_from_b = self._compute_moves(a, b)
        else:
            moves_from_b, moves_from_a = self._compute_moves(b, a)
        if pair.p_adjusted is None:
            note = (
                f"The constructions are not tested: {pair.untested_reason}. "
                "Their differences may be particular to these documents."
            )
            return Explanation(*names, [], [], moves_from_a, moves_from_b, in_a, in_b, note)
        is_in_conflict = pair.p_adjusted > SIGNIFICANCE_LEVEL and bool(in_a or in_b)
        conflict_note = _DISAGREEMENT_NOTE if is_in_conflict else None
        return Explanation(*names, in_a, in_b, moves_from_a, moves_from_b, [], [], conflict_note)

    def _list_constructions(
        self, keyness: PairKeyness, set_name: str, side: int
    ) -> list[Construction]:
        """Return those with a higher rate in `set_name`, the set `side` (0 or 1) of the pair."""
        table = keyness.table
        sign, current, other = (-1, "b", "a") if side else (1, "a", "b")
        is_eligible = table["p_adjusted"].fill_null(0).to_numpy() <= SIGNIFICANCE_LEVEL
        effects = sign * table["effect"].to_numpy()
        indices = np.array(select_key_rows(keyness, effects, is_eligible, _MAX_CONSTRUCTIONS), int)
        entries = keyness.entries[side, indices].tolist()
        return [
            Construction(
                name=row["construction"],
                rate=row[f"rate_{current}"],
                other_rate=row[f"rate_{other}"],
                effect=sign * row["effect"],
                example=self._index.get_example(set_name, entry),
                kind=row["kind"],
                count=row[f"count_{current}"],
                other_count=row[f"count_{other}"],
                log_likelihood=row["log_likelihood"],
                log_ratio=sign * row["log_ratio"],
                p_adjusted=row["p_adjusted"],
            )
            for row, entry in zip(table.take(indices).to_pylist(), entries, strict=True)
        ]

    def _compute_moves(self, a: int, b: int) -> tuple[list[Move], list[Move]]:
        """Return the moves from `a` and from `b` under the transport plan of the first trial."""
        estimator, design = self._estimator, self._estimates.design
        regularization = self._estimates.regularization
        stride = math.ceil(design.sample_size / _MAX_TRANSPORTED_TREES)
        pool_a, pool_b = estimator.sets[a].pool, estimator.sets[b].pool
        indices_a = design.draw_halves(pool_a, 0)[0, ::stride]
        indices_b = design.draw_halves(pool_b, 0)[1, ::stride]
        costs = estimator.metric.compute_costs(
            estimator.points[a][indices_a], estimator.points[b][indices_b]
        )
        transport = sinkhorn.solve_transport(costs[None], regularization)
        potential_sums = transport.row_potentials.T + transport.column_potentials
        log_plan, costs = np.asarray((potential_sums - costs) / regularization), np.asarray(costs)
        sample_a, sample_b = pool_a.take(indices_a), pool_b.take(indices_b)
        return (
            _select_longest_moves(log_plan, costs, sample_a, sample_b),
            _select_longest_moves(log_plan.T, costs.T, sample_b, sample_a),
        )


def _select_longest_moves(
    log_plan: np.ndarray, costs: np.ndarray, sources: TreeSample, targets: TreeSample
) -> list[Move]:
    mean_costs = (softmax(log_plan, axis=1) * costs).sum(axis=1)
    return [
        Move(
            float(mean_costs[index]),
            build_example(sources, index),
            build_example(targets, int(log_plan[index].argmax())),
        )
        for index in np.argsort(-mean_costs, kind="stable")[:_MAX_MOVES].tolist()
    ]
