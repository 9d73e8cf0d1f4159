"""The result types of the sentence-by-sentence comparison of translations."""

from dataclasses import dataclass, field

from treeembed.results.core import Tree
from treeembed.results.explanation import Example


@dataclass(frozen=True)
class SentencePair:
    """A sentence and its translation.

    Attributes:
        id: Their `parallel_id`, or the sent_id of `a`.
        divergence: The distance between their trees in the ground metric.
        a: The sentence of the first set.
        b: The sentence of the second set.
    """

    id: str
    divergence: float
    a: Tree
    b: Tree


@dataclass(frozen=True)
class PairedComparison:
    """The sentences that two aligned sets share.

    Attributes:
        a: The name of the first set.
        b: The name of the second set.
        mean_divergence: The mean over `sentences`.
        sentences: All pairs, by descending divergence.
        examples: The two trees of each of the first 10 `sentences`.
    """

    a: str
    b: str
    mean_divergence: float
    sentences: list[SentencePair] = field(repr=False)
    examples: list[tuple[Example, Example]] = field(repr=False)
