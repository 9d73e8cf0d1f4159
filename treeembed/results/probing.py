"""The result types of the `geometry` commands."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ProbeScore:
    """The scores of one probe or baseline on one treebank.

    Attributes:
        treebank: The name of the treebank.
        method: `chain` for the baseline that attaches each word to the next, `input layer` for
            layer 0, and otherwise `probe`.
        layer: The probed layer, or None for `chain`.
        sentences: The number of sentences in the scored split.
        uuas: The undirected unlabeled attachment score: the fraction of gold edges in the minimum
            spanning tree, excluding punctuation.
        spearman: Spearman's correlation between gold and predicted distances, or None if no
            sentence has 5 to 50 words.
    """

    treebank: str
    method: str
    layer: int | None
    sentences: int
    uuas: float
    spearman: float | None


@dataclass(frozen=True)
class Fit:
    """The result of `geometry.fit`.

    Attributes:
        probe: The directory of the probe.
        model: The name or path of the probed model.
        layer: The probe's default layer: the requested one, or else that with the highest UUAS on
            the dev split.
        scores: The scores on the test split: the chain baseline, then each probed layer.
        dev: The corresponding scores on the dev split.
        seconds: The wall-clock duration.
    """

    probe: str
    model: str
    layer: int
    scores: list[ProbeScore]
    dev: list[ProbeScore]
    seconds: float


@dataclass(frozen=True)
class RelationDistance:
    """The squared distance between dependent and head under a probe, for one relation.

    Attributes:
        relation: The dependency relation.
        count: The number of arcs with this relation.
        mean: Their mean squared distance.
        low: The lower bound of the 95% confidence interval of `mean`.
        high: The upper bound of that interval.
    """

    relation: str
    count: int
    mean: float
    low: float
    high: float
