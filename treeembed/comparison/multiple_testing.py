"""The adjustment of p-values for the number of tests."""

import numpy as np


def adjust_benjamini_hochberg(p_values: np.ndarray) -> np.ndarray:
    """Return the adjusted `p_values`. A NaN marks an omitted test, and remains NaN."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    scaled = p_values[order] * len(order) / np.arange(1, len(order) + 1)
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum(np.minimum.accumulate(scaled[::-1])[::-1], p_values[order])
    return adjusted
