"""The result types that explain a comparison."""

from dataclasses import dataclass

from treeembed.results.core import Tree

SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class Example:
    """A tree that illustrates a difference between two sets.

    Attributes:
        tree: The location and text of the tree.
        words: The words in surface order. A multiword token, such as "del", replaces its first
            word, and its other words are empty strings.
        heads: The index in `words` of each word's head, or -1 for the root.
        relations: The relation of each word to its head, with its subtype.
        marked: The indices of the words whose arcs form the illustrated construction.
        tags: The UPOS of each word, or "" if it has none.
        marked_spans: The start and end of each of `marked` in `tree.text`, in characters.
        is_dependency_tree: False for code and phrase structure, where each "word" is a node in
            preorder, and its "relation" is its label.
    """

    tree: Tree
    words: list[str]
    heads: list[int]
    relations: list[str]
    marked: list[int]
    tags: list[str]
    marked_spans: list[tuple[int, int]]
    is_dependency_tree: bool


@dataclass(frozen=True)
class Construction:
    """A syntactic construction that is more frequent in one set than in the other.

    Attributes:
        name: A description, such as `amod after`.
        rate: The occurrences per 1,000 nodes in the set where it is more frequent.
        other_rate: The occurrences per 1,000 nodes in the other set.
        effect: The effect size of the difference, as Cohen's h.
        example: An occurrence in the set where it is more frequent.
        kind: "arc", "upos", "tagged arc", "chain" or "frame" in dependency trees, and "node",
            "edge" or "production" in other trees.
        count: The occurrences in the whole set where it is more frequent.
        other_count: The occurrences in the whole other set.
        log_likelihood: The log-likelihood keyness statistic.
        log_ratio: The binary logarithm of the ratio of the rates.
        p_adjusted: The p-value by document, Holm-adjusted over all constructions, or None if a set
            has too few documents.
    """

    name: str
    rate: float
    other_rate: float
    effect: float
    example: Example
    kind: str
    count: int
    other_count: int
    log_likelihood: float
    log_ratio: float
    p_adjusted: float | None


@dataclass(frozen=True)
class Move:
    """A tree with a high cost under the transport plan between two sets.

    Attributes:
        distance: The mean distance over which the plan moves the tree's mass.
        start: The tree.
        end: The tree of the other set that receives the largest fraction of that mass.
    """

    distance: float
    start: Example
    end: Example


@dataclass(frozen=True)
class Explanation:
    """The differences between two sets.

    Attributes:
        a: The name of the first set.
        b: The name of the second set.
        more_in_a: Up to 8 constructions that are significantly more frequent in `a`, by descending
            effect size.
        more_in_b: The same for `b`.
        moved_from_a: The 3 sampled trees of `a` with the highest transport cost, in descending
            order.
        moved_from_b: The same for `b`.
        untested_in_a: If a set has too few documents for a test, `more_in_a` is empty, and this has
            up to 8 constructions with a higher observed rate in `a`.
        untested_in_b: The same for `b`.
        note: Why the constructions are untested, or why some are significant although the pair's
            own test is not. Otherwise None.
    """

    a: str
    b: str
    more_in_a: list[Construction]
    more_in_b: list[Construction]
    moved_from_a: list[Move]
    moved_from_b: list[Move]
    untested_in_a: list[Construction]
    untested_in_b: list[Construction]
    note: str | None


@dataclass(frozen=True)
class MapPoint:
    """One tree on the t-SNE map.

    Attributes:
        set: The name of the tree's set.
        tree: The tree.
        x: The first coordinate.
        y: The second coordinate.
    """

    set: str
    tree: Tree
    x: float
    y: float
