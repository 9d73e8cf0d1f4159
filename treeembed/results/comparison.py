"""The result types of `compare`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

from treeembed.common.errors import TreeembedError
from treeembed.results.core import Tree
from treeembed.results.diversity import Diversity, Overlap
from treeembed.results.explanation import Explanation, MapPoint
from treeembed.results.keyness import Keyness, Occurrence
from treeembed.results.paired import PairedComparison

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True)
class SetPair:
    """The optimal-transport comparison of two sets of trees.

    Attributes:
        a: The name of the first set.
        b: The name of the second set.
        distance: The transport cost between samples of the two sets, averaged over the trials.
        divergence: The regularized transport objective, minus half of each set's objective against
            itself. Its expected value is 0 for two sets from one distribution.
        low: The lower bound of the 95% confidence interval of `divergence`.
        high: The upper bound of that interval.
        sample: The number of trees from each set in one trial, or `"all"`.
        p_value: The p-value of a permutation test of the hypothesis that the sets have the same
            distribution.
        p_adjusted: `p_value` after the Benjamini-Hochberg adjustment over all pairs.
        spread: The standard deviation of the transport cost over the trials.
        length_distance: The transport cost between the length distributions of the samples, in
            nodes.
        jensen_shannon: The counting baseline: the Jensen-Shannon divergence, in bits, between the
            sets' UPOS trigrams, or their label trigrams if a set has no UPOS tags.
        p_floor: The smallest p-value that the permutations of this pair can give.
        untested_reason: Why `low`, `high`, `p_value`, `p_adjusted` and `p_floor` are None: a set
            has too few documents. It is None if they are not.
        is_aligned: Whether the sets have translations or versions of the same sentences.
    """

    a: str
    b: str
    distance: float
    divergence: float
    low: float | None
    high: float | None
    sample: int | Literal["all"]
    p_value: float | None
    p_adjusted: float | None
    spread: float
    length_distance: float
    jensen_shannon: float
    p_floor: float | None
    untested_reason: str | None
    is_aligned: bool


@dataclass(frozen=True)
class SetInfo:
    """One of the compared sets.

    Attributes:
        name: The name of the set.
        trees: The number of trees that passed the filters.
        hash: A hash of those trees that is independent of their order.
        mean_length: The mean node count of the sampled trees.
        floor: The transport cost between two disjoint samples of this set.
        documents: The number of documents, or for code of files or records, among the sampled
            trees. It is None if the set has none.
    """

    name: str
    trees: int
    hash: str
    mean_length: float
    floor: float
    documents: int | None


class ComparisonViews(Protocol):
    """The results that a `Comparison` computes on demand."""

    def explain_pair(self, a: str, b: str) -> Explanation: ...

    def compare_sentences(self, a: str, b: str) -> PairedComparison: ...

    def get_replicates(self) -> "np.ndarray":
        """Return bootstrap replicates of the divergences, of shape (replicate, pair)."""

    def compute_map(self, tree_count: int | None) -> list[MapPoint]: ...

    def compute_diameters(self) -> dict[str, dict[int, float]]: ...

    def compute_keyness(self, a: str, b: str) -> Keyness: ...

    def find_occurrences(self, construction: str, set_name: str) -> list[Occurrence]: ...

    def iter_constructions(self, set_name: str) -> Iterator[tuple[Tree, list[str]]]: ...

    def measure_diversity(self) -> list[Diversity]: ...

    def measure_overlap(self, a: str, b: str) -> Overlap: ...


class Comparison(list[SetPair]):
    """A list with one `SetPair` for each unordered pair of sets.

    Attributes:
        sets: The sets that were compared.
        left_out: The reason for each set that was excluded as too small, by name.
        settings: The options and derived parameters that are needed to reproduce the results.
        unmatched: With `match_lengths=True`, the comparison without length matching, and otherwise
            None.
    """

    def __init__(
        self,
        pairs: Iterable[SetPair],
        sets: list[SetInfo],
        left_out: dict[str, str],
        settings: dict[str, Any],
        views: ComparisonViews,
    ) -> None:
        super().__init__(pairs)
        self.sets = sets
        self.left_out = left_out
        self.settings = settings
        self.unmatched: Comparison | None = None
        self._views = views

    @property
    def names(self) -> list[str]:
        """The names of the compared sets, in the order of `sets`."""
        return [set_info.name for set_info in self.sets]

    def matrix(self, figure: str = "divergence") -> "np.ndarray":
        """Return one statistic of all pairs as a symmetric matrix.

        Args:
            figure: The name of a numeric field of `SetPair`.

        Returns:
            A square array in the order of `names`. The diagonal is 1 for p-values, and otherwise 0.
            A missing value is NaN.
        """
        import numpy as np

        values = self._expand_to_square(np.array([getattr(pair, figure) for pair in self], float))
        if figure.startswith("p_"):
            np.fill_diagonal(values, 1)
        return values

    def to_frame(self, figure: str = "divergence") -> Any:
        """Return `matrix(figure)` with labels. This requires pandas.

        Args:
            figure: The name of a numeric field of `SetPair`.

        Returns:
            A square `DataFrame` whose index and columns are `names`.
        """
        import pandas

        return pandas.DataFrame(self.matrix(figure), index=self.names, columns=self.names)

    def get_bootstrap_matrices(self) -> "np.ndarray":
        """Return the divergence matrix for each of 100 resamples of the sets' documents.

        Returns:
            An array of shape (replicate, set, set), in the order of `names`.
        """
        return self._expand_to_square(self._views.get_replicates())

    def _expand_to_square(self, values: "np.ndarray") -> "np.ndarray":
        """Replace the last axis of `values`, which has one element per pair, by two set axes."""
        import numpy as np

        rows, columns = np.triu_indices(len(self.sets), 1)
        square = np.zeros((*values.shape[:-1], len(self.sets), len(self.sets)), values.dtype)
        square[..., rows, columns] = square[..., columns, rows] = values
        return square

    def compare_sentences(self, a: str, b: str) -> PairedComparison:
        """Compare each sentence of a set with its translation in an aligned set.

        Without `paired=True`, this covers only the sampled trees of a large set.

        Args:
            a: The name of the first set.
            b: The name of the second set.

        Returns:
            The pairs of sentences, the most divergent first.

        Raises:
            TreeembedError: `a` or `b` is not in `names`, or the sets are not aligned.
        """
        self._require_sets(a, b)
        return self._views.compare_sentences(a, b)

    def to_pandas(self) -> Any:
        """Convert the pairs to a table. This requires pandas.

        Returns:
            A `DataFrame` with one row for each pair and one column for each field of `SetPair`. Its
            `attrs` contain `settings`, `sets` and `left_out`.
        """
        import pandas

        frame = pandas.DataFrame(map(vars, self))
        frame.attrs = self.get_metadata()
        return frame

    def get_metadata(self) -> dict[str, Any]:
        """Return `settings`, `sets` and `left_out` as JSON values, to reproduce the comparison."""
        sets = list(map(vars, self.sets))
        return {"settings": self.settings, "sets": sets, "left_out": self.left_out}

    def explain(self, a: str, b: str) -> Explanation:
        """Explain how two of the compared sets differ.

        Args:
            a: The name of the first set.
            b: The name of the second set.

        Returns:
            The constructions whose rates differ, and the trees with the highest transport cost.

        Raises:
            TreeembedError: `a` or `b` is not in `names`.
        """
        self._require_sets(a, b)
        return self._views.explain_pair(a, b)

    def compute_keyness(self, a: str, b: str) -> Keyness:
        """Count every construction in two whole sets, and test the differences by document.

        Args:
            a: The name of the first set.
            b: The name of the second set.

        Returns:
            The keyness table. Its `to_pandas()` gives a `DataFrame`.
        """
        self._require_sets(a, b)
        return self._views.compute_keyness(a, b)

    def find_occurrences(self, construction: str, set_name: str) -> list[Occurrence]:
        """Find every tree of a whole set that contains a construction.

        Args:
            construction: A name from the keyness table, such as `nsubj:pass before`.
            set_name: The name of the set.

        Returns:
            The trees, by source, path and line.
        """
        self._require_sets(set_name)
        return self._views.find_occurrences(construction, set_name)

    def iter_constructions(self, set_name: str) -> Iterator[tuple[Tree, list[str]]]:
        """Iterate over all trees of a set, in bounded memory.

        Args:
            set_name: The name of the set.

        Returns:
            Each tree, with the sorted names of its constructions.
        """
        self._require_sets(set_name)
        return self._views.iter_constructions(set_name)

    def measure_diversity(self) -> list[Diversity]:
        """Measure the syntactic diversity of each set, in samples of equal size.

        Returns:
            One result for each set, in the order of `names`.
        """
        return self._views.measure_diversity()

    def measure_overlap(self, a: str, b: str) -> Overlap:
        """Measure whether a set is narrower than another, broader or shifted.

        Args:
            a: The name of the reference set.
            b: The name of the other set.

        Returns:
            The precision and recall of the distribution of `b`.
        """
        self._require_sets(a, b)
        return self._views.measure_overlap(a, b)

    def _require_sets(self, *names: str) -> None:
        if unknown_names := set(names) - set(self.names):
            raise TreeembedError(f'no set "{min(unknown_names)}" was compared')
        if len(set(names)) < len(names):
            raise TreeembedError(f'expected two different sets, got "{names[0]}" twice')

    def map(self, trees: int | None = None) -> list[MapPoint]:
        """Project a sample of the trees to two dimensions with t-SNE.

        Args:
            trees: The approximate total number of trees. The default is 3,000, or 1,500 with
                `metric="ted"`.

        Returns:
            An equal number of points from each set. The most isolated 1% of each set are omitted.
        """
        return self._views.compute_map(trees)

    def diameters(self) -> dict[str, dict[int, float]]:
        """Measure how the diameter of each set grows with tree length.

        Returns:
            By set name and by length in nodes, the maximum distance between two sampled trees of at
            most that length.
        """
        return self._views.compute_diameters()
