"""The wording and number formats that the tables and the page of a comparison share."""

import decimal
from collections.abc import Mapping

from treeembed.common.formatting import format_count
from treeembed.results.comparison import Comparison, SetPair
from treeembed.results.diversity import Diversity, Overlap

MISSING_VALUE = "-"
# Below this, a p-value from an asymptotic distribution has no accurate digits.
_MIN_ASYMPTOTIC_P_VALUE = 0.001
_UPPER_BOUND_CONTEXT = decimal.Context(prec=2, rounding=decimal.ROUND_CEILING)
_RELATIONSHIP_TEMPLATES = {
    None: "{b} against {a}",
    "indistinguishable": "{b} is indistinguishable from {a}",
    "narrower": "{b} is narrower than {a}",
    "broader": "{b} is broader than {a}",
    "shifted": "{b} is shifted from {a}",
}


def is_p_value_bound(pair: SetPair) -> bool:
    """Return True if no permutation reached the observed statistic."""
    return pair.p_value is not None and pair.p_value <= (pair.p_floor or 0)


def format_p_value(pair: SetPair, is_adjusted: bool, bound_sign: str = "<=") -> str:
    p_value = pair.p_adjusted if is_adjusted else pair.p_value
    if p_value is None:
        return MISSING_VALUE
    if is_p_value_bound(pair):
        return f"{bound_sign}{float(_UPPER_BOUND_CONTEXT.create_decimal(f'{p_value:.9g}')):g}"
    return f"{p_value:.2g}"


def format_asymptotic_p_value(p_value: float | None) -> str:
    if p_value is None:
        return MISSING_VALUE
    return f"<{_MIN_ASYMPTOTIC_P_VALUE}" if p_value < _MIN_ASYMPTOTIC_P_VALUE else f"{p_value:.2g}"


def format_interval(low: float | None, high: float | None) -> str:
    return MISSING_VALUE if low is None else f"{low:z.3f} to {high:z.3f}"


def format_diversity(diversity: Diversity) -> tuple[str, str]:
    """Return the mean distance and the nearest-neighbor distance, each with its interval."""
    mean, neighbor = (
        f"{value:.3f}" if low is None else f"{value:.3f} ({format_interval(low, high)})"
        for value, low, high in diversity.get_estimates()
    )
    return mean, neighbor


def describe_overlap(overlap: Overlap, labels: Mapping[str, str]) -> str:
    a, b = (labels.get(name, name) for name in (overlap.a, overlap.b))
    summary = _RELATIONSHIP_TEMPLATES[overlap.relationship].format(a=a, b=b)
    return f"{summary}: precision {overlap.precision:.2f}, recall {overlap.recall:.2f}."


def list_untested_reasons(comparison: Comparison) -> list[str]:
    return list(dict.fromkeys(pair.untested_reason for pair in comparison if pair.untested_reason))


def describe_method(comparison: Comparison) -> str:
    """Return the settings of `comparison` as prose suitable for a paper's methods section."""
    settings = comparison.settings
    if settings.get("model") == "features":
        ground_metric = f"Euclidean distance of feature vectors ({settings['model_hash'][:8]})"
    elif "model" in settings:
        model_hash = settings["model_hash"][:8]
        ground_metric = f'Euclidean distance in the model "{settings["model"]}" ({model_hash})'
    else:
        ground_metric = f"edit distance over {settings.get('labels')} labels"
    trials = format_count(settings["trials"], "trial")
    sampling = f"{trials} of {settings['divergence_sample']:,} trees per set"
    if settings["sample"] == "all":
        sampling = f"all trees for the distance, and {sampling} for the divergence"
    conditions = [sampling]
    if settings["match_lengths"]:
        conditions.append("lengths matched")
    if settings["drop"]:
        conditions.append(f"without {', '.join(settings['drop'])}")
    if settings["min_length"] > 1:
        conditions.append(f"at least {settings['min_length']} nodes")
    if settings["max_length"]:
        conditions.append(f"at most {settings['max_length']} nodes")
    test_sample_sizes = " and ".join(f"{size:,}" for size in settings["test_samples"])
    return (
        f"Sinkhorn transport over {ground_metric}, regularization {settings['epsilon']:.3g}; "
        f"{', '.join(conditions)}; seed {settings['seed']}. "
        f"The p-values are from a {settings['test']} "
        f"(up to {test_sample_sizes} trees per set, {settings['permutations']:,} permutations), "
        f"adjusted by {settings['adjustment']}."
    )
