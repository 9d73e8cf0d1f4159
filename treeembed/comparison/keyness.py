"""Keyness: how the rate of each construction differs between two sets, and whether significantly.

The log-likelihood is that of Rayson and Garside (2000), which assumes independent words. The test
divides it by the overdispersion between documents (Rao and Scott, 1992), and refers the quotient to
an F distribution whose degrees of freedom follow from the numbers of documents.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special

from treeembed.common.arrays import BoolArray, Int64Array
from treeembed.comparison import constructions
from treeembed.comparison.construction_counts import ConstructionCounts

_RATE_UNIT_NODES = 1000
# Most constructions are rarer than this in both sets together. Their adjusted p-value is 1, since
# including them in the adjustment would only cost the others power.
_MIN_TESTED_COUNT = 5
# The log ratio replaces a count of 0 with this, as Hardie (2014) defines it.
_ZERO_COUNT_SUBSTITUTE = 0.5
# A refinement is listed instead of its arc or node if that has under this fraction of its effect.
_MIN_GENERAL_EFFECT_FRACTION = 0.7


class PairKeyness(NamedTuple):
    """`entries` has each row's index in the counts of both sets, or -1, with the shape (2, row)."""

    table: pa.Table
    entries: Int64Array
    kinds: Int64Array


def compute_keyness(a: ConstructionCounts, b: ConstructionCounts, is_testable: bool) -> PairKeyness:
    """Return the columns of `Keyness.table`, by descending log-likelihood and then by name."""
    names = pc.unique(pa.concat_arrays([a.names, b.names]))
    entries = np.stack([pc.index_in(names, counts.names).fill_null(-1) for counts in (a, b)])
    kinds = _gather_values(a.examples["kind"], b.examples["kind"], entries).max(axis=0)

    observed = _gather_values(a.weighted_counts, b.weighted_counts, entries)
    node_counts = np.array([[a.node_count], [b.node_count]])
    expected = observed.sum(axis=0) * node_counts / node_counts.sum()
    log_likelihoods = 2 * special.rel_entr(observed, expected).sum(axis=0).clip(0)
    rates = (observed / node_counts).clip(0, 1)
    log_rates = np.log2(np.where(observed > 0, observed, _ZERO_COUNT_SUBSTITUTE) / node_counts)
    angles = 2 * np.arcsin(rates**0.5)
    # A set with few occurrences underestimates its dispersion, so the greater one applies to both.
    dispersions = _gather_values(a.dispersions, b.dispersions, entries).max(axis=0)
    dispersions = dispersions.clip(max(a.min_dispersion, b.min_dispersion))
    counts = _gather_values(a.counts, b.counts, entries)
    p_values: Any = pa.nulls(len(names), pa.float64())
    adjusted_p_values = p_values
    if is_testable:
        degrees_of_freedom = _compute_degrees_of_freedom(a, b)
        p_values = special.fdtrc(1, degrees_of_freedom, log_likelihoods / dispersions)
        is_in_family = counts.sum(axis=0) >= _MIN_TESTED_COUNT
        adjusted_p_values = np.ones(len(names))
        # Each kind has the same total weight, or thousands of frames would cost the few arcs power.
        weights = 1 / np.bincount(kinds[is_in_family])[kinds[is_in_family]]
        adjusted_p_values[is_in_family] = adjust_by_holm(p_values[is_in_family], weights)
    tree_counts = _gather_values(a.tree_counts, b.tree_counts, entries)
    table = pa.table(
        {
            "construction": names,
            "kind": pa.array(constructions.KINDS).take(kinds),
            "count_a": counts[0],
            "count_b": counts[1],
            "trees_a": tree_counts[0],
            "trees_b": tree_counts[1],
            "rate_a": _RATE_UNIT_NODES * rates[0],
            "rate_b": _RATE_UNIT_NODES * rates[1],
            "log_likelihood": log_likelihoods,
            "log_ratio": log_rates[0] - log_rates[1],
            "effect": angles[0] - angles[1],
            "dispersion": dispersions,
            "p_value": p_values,
            "p_adjusted": adjusted_p_values,
        }
    )
    sort_keys = [("log_likelihood", "descending"), ("construction", "ascending")]
    order = pc.sort_indices(table, sort_keys).to_numpy()
    return PairKeyness(table.take(order), entries[:, order], kinds[order])


def _gather_values(values_a: np.ndarray, values_b: np.ndarray, entries: Int64Array) -> np.ndarray:
    """Return the values of both sets at `entries`. The entry -1 selects an appended 0."""
    return np.stack([np.append(values_a, 0)[entries[0]], np.append(values_b, 0)[entries[1]]])


def _compute_degrees_of_freedom(a: ConstructionCounts, b: ConstructionCounts) -> float:
    """Return the Welch-Satterthwaite value, for variances inversely proportional to set size."""
    variances = 1 / np.array([a.node_count, b.node_count])
    by_set = (np.array([a.effective_document_count, b.effective_document_count]) - 1).clip(1)
    return float(variances.sum() ** 2 / (variances**2 / by_set).sum())


def adjust_by_holm(p_values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the p-values of the weighted Holm procedure, which controls the family-wise error."""
    ratios = p_values / weights
    order = np.argsort(ratios)
    remaining_weights = weights[order][::-1].cumsum()[::-1]
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(ratios[order] * remaining_weights)
    return adjusted.clip(max=1)


def select_key_rows(
    keyness: PairKeyness, effects: np.ndarray, is_eligible: BoolArray, max_count: int
) -> list[int]:
    """Return the eligible rows with the greatest positive `effects`, one per arc or node."""
    candidates = np.flatnonzero(is_eligible & (effects > 0))
    candidates = candidates[np.lexsort([keyness.kinds[candidates], -effects[candidates].round(9)])]
    names = keyness.table["construction"].take(candidates).to_pylist()
    row_by_name = dict(zip(names, candidates.tolist(), strict=True))
    selected: dict[str, int] = {}
    for name, row in row_by_name.items():
        general_name = constructions.generalize_name(name, keyness.kinds[row])
        general_row = row_by_name.get(general_name, row)
        is_general = effects[general_row] >= _MIN_GENERAL_EFFECT_FRACTION * effects[row]
        selected.setdefault(general_name, general_row if is_general else row)
        if len(selected) == max_count:
            break
    return sorted(selected.values(), key=lambda row: -effects[row].round(9))
