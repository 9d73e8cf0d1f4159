"""The result types of `parsers`."""

from dataclasses import dataclass, field

from treeembed.results.core import Tree


@dataclass(frozen=True)
class ParsedSentence:
    """A gold sentence, with the errors in one system's parse of it.

    Attributes:
        gold: The gold sentence.
        edits: The tree edit distance between the gold tree and the parse.
        distance: The Euclidean distance between their embeddings.
        wrong: The forms of the gold words whose head or relation is incorrect in the parse.
    """

    gold: Tree
    edits: int
    distance: float
    wrong: list[str]


@dataclass(frozen=True)
class RelationScore:
    """The labelled attachment scores of the words with one relation, in percent.

    Attributes:
        relation: The relation, without a subtype.
        gold_count: The number of gold words with this relation.
        system_count: The number of system words with this relation.
        precision: The share of the system words whose head and relation are correct.
        recall: The share of the gold words whose head and relation the system has.
        f1: The harmonic mean of `precision` and `recall`.
    """

    relation: str
    gold_count: int
    system_count: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class ScoreDifference:
    """A system's score minus that of another, with a paired bootstrap interval.

    Attributes:
        other: The name of the other system.
        metric: "uas", "las" or "clas".
        difference: The difference, in percentage points.
        low: The lower bound of its 95% interval.
        high: The upper bound of that interval.
        p_value: The two-sided bootstrap p-value, without adjustment for multiple comparisons.
        is_p_bound: Whether `p_value` is the least that the bootstrap can give, so an upper bound.
    """

    other: str
    metric: str
    difference: float
    low: float
    high: float
    p_value: float
    is_p_bound: bool


@dataclass(frozen=True)
class ParserScore:
    """The scores of one parser against gold trees.

    Attributes:
        system: The name of the system.
        sentences: The number of gold sentences.
        uas: The unlabeled attachment score, as F1 in percent.
        las: The labeled attachment score, as F1 in percent. Relation subtypes are ignored.
        edits: The mean tree edit distance over the gold sentences.
        distance: The mean embedding distance over the gold sentences.
        worst: The sentences with the most edits, in descending order.
        clas: `las` over content words only, as in the CoNLL 2018 shared task.
        relations: The scores of each relation, by descending gold count.
        intervals: The 95% bootstrap interval of "uas", "las" and "clas".
        differences: The differences from each other system.
        resampled: The unit of the bootstrap: "document" if the gold trees have at least 20, and
            otherwise "sentence".
    """

    system: str
    sentences: int
    uas: float
    las: float
    edits: float
    distance: float
    worst: list[ParsedSentence] = field(repr=False)
    clas: float
    relations: list[RelationScore] = field(repr=False)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict, repr=False)
    differences: list[ScoreDifference] = field(default_factory=list, repr=False)
    resampled: str = field(default="sentence", repr=False)
