"""The result types of reading, indexing, search, clone detection, training and jobs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar


@dataclass(frozen=True)
class Tree:
    """The location and metadata of one function, sentence or record.

    Attributes:
        id: 32 hex digits: a hash of source, path, qualified name and occurrence. It does not change
            when the tree moves to other lines.
        source: The name of the source.
        path: The file's path relative to the source, separated by `/`.
        name: The function's name, the `sent_id`, or the record's id.
        start_line: The first line, counted from 1. For a notebook, a line of its JSON file.
        end_line: The last line, inclusive.
        language: A programming language, `conllu`, `brackets` or `parents`.
        size: The number of nodes.
        text: The source text, or None if it is not stored.
        carried: The record's values in the `carry` columns, or None if there are none.
        has_syntax_error: Whether the grammar could not parse some of the code. This and the next
            two fields are None for a tree that version 0.1.0 stored.
        is_test: Whether the code is a test.
        is_generated: Whether a tool generated the file.
        cell: In a Jupyter notebook, the index of the cell among all cells, counted from 1.
        cell_line: The first line within `cell`, counted from 1.
    """

    id: str
    source: str
    path: str
    name: str
    start_line: int
    end_line: int
    language: str
    size: int
    text: str | None = field(default=None, repr=False)
    carried: dict[str, Any] | None = field(default=None, repr=False)
    has_syntax_error: bool | None = field(default=False, repr=False)
    is_test: bool | None = field(default=False, repr=False)
    is_generated: bool | None = field(default=False, repr=False)
    cell: int | None = field(default=None, repr=False)
    cell_line: int | None = field(default=None, repr=False)

    @property
    def place(self) -> str:
        """The location as `PATH:LINE`."""
        return f"{self.path}:{self.start_line}"

    @property
    def qualified_location(self) -> str:
        """The location as `SOURCE/PATH:LINE`, or as `PATH:LINE` if the source is a single file."""
        return self.place if self.source == self.path else f"{self.source}/{self.place}"

    def format_location(self, with_source: bool = False, with_end_line: bool = False) -> str:
        """Return the location for display, such as `a.py:7` or `b.ipynb:31 (cell 3, line 2)`.

        Args:
            with_source: Start with `qualified_location` instead of `place`.
            with_end_line: Append `-END` to the first line.
        """
        location = self.qualified_location if with_source else self.place
        if with_end_line:
            location += f"-{self.end_line}"
        if self.cell is not None:
            location += f" (cell {self.cell}, line {self.cell_line})"
        return location


def compute_similarity(a: Tree, b: Tree, edits: int) -> float:
    max_size = max(a.size, b.size)
    return max(max_size - edits, 0) / max_size


@dataclass(frozen=True)
class Hit:
    """One search result.

    Attributes:
        query: The query tree.
        rank: The rank of `match` among the results for `query`, counted from 1.
        match: The stored tree.
        edits: The tree edit distance between `query` and `match`.
        similarity: 1 - `edits` / the node count of the larger tree, and at least 0.
    """

    query: Tree
    rank: int
    match: Tree
    edits: int
    similarity: float


@dataclass(frozen=True)
class Distance:
    """The distance between two trees.

    Attributes:
        a: The tree from the first input.
        b: The tree from the second input.
        distance: Their distance under the requested metric.
    """

    a: Tree
    b: Tree
    distance: float


@dataclass(frozen=True)
class ClonePair:
    """Two trees that are clones of each other.

    Attributes:
        a: The first tree.
        b: The second tree.
        edits: Their tree edit distance, or None if the pair is not verified.
        similarity: 1 - `edits` / the node count of the larger tree, or None if the pair is not
            verified.
        verified: False if the pair exceeds the size limit of the edit distance computation.
    """

    a: Tree
    b: Tree
    edits: int | None
    similarity: float | None
    verified: bool = True

    @property
    def members(self) -> list[Tree]:
        """The list of `a` and `b`, for uniformity with `CloneGroup`."""
        return [self.a, self.b]


@dataclass(frozen=True)
class CloneGroup:
    """A tree and its clones.

    Attributes:
        members: The trees. `edits` and `similarity` are relative to the first.
        similarity: The lowest similarity of any member to the first, or None if the group is not
            verified.
        edits: The tree edit distance from the first member to each member, or None where it was not
            computed.
        saving: The total node count of all members except the first, minus their edits. It is 0 if
            the group is not verified.
        verified: False if the group exceeds the size limit of the edit distance computation.
    """

    members: list[Tree]
    similarity: float | None
    edits: list[int | None]
    saving: int
    verified: bool = True


Clone = TypeVar("Clone", bound=ClonePair | CloneGroup)


class Clones(list[Clone]):
    """A list of `CloneGroup` or `ClonePair`, by descending saving.

    Attributes:
        trees: The number of trees that were checked.
        path_mappings: For each source in a git checkout, a prefix of its paths and the directory in
            the repository that corresponds to the prefix.
        unchecked: The input that produced no tree, unless it is unchanged since `changed_since` or
            accepted by the baseline. Any entry fails `fail_on_new`.
        small_tree_count: How many of `trees` were excluded by the minimum size.
        skipped_test_count: How many of `trees` were excluded by `skip_tests`.
    """

    def __init__(
        self,
        clones: Iterable[Clone] = (),
        trees: int = 0,
        path_mappings: Mapping[str, tuple[str, str]] | None = None,
        unchecked: Iterable["Rejected"] = (),
        small_tree_count: int = 0,
        skipped_test_count: int = 0,
    ) -> None:
        super().__init__(clones)
        self.unchecked = list(unchecked)
        self.small_tree_count = small_tree_count
        self.skipped_test_count = skipped_test_count
        self.trees = trees
        self.path_mappings = path_mappings or {}
        sources = {tree.source for clone in self for tree in clone.members}
        self._has_multiple_sources: bool = len(sources) > 1

    def get_repository_path(self, tree: "Tree | Rejected") -> str | None:
        """Return the path of `tree` relative to its git repository, or None if it is in none."""
        prefix, directory = self.path_mappings.get(tree.source, ("", None))
        if directory is None or not tree.path.startswith(prefix):
            return None
        return directory + tree.path.removeprefix(prefix)

    def format_location(self, tree: Tree, with_end_line: bool = False) -> str:
        """Return `Tree.format_location` of `tree`, with its source if the clones span several."""
        return tree.format_location(self._has_multiple_sources, with_end_line)


@dataclass(frozen=True)
class Deduplication:
    """The summary of `clones` with `dedup=True`.

    Attributes:
        out: The location of the Parquet files with the decision for each tree.
        trees: The number of trees.
        kept: The number of trees to keep.
        dropped: The number of trees to drop as duplicates.
        unverified: The number of pairs that exceed the size limit of the edit distance computation.
            They cause no tree to be dropped.
        unchecked: The number of additional rows for input that produced no tree. All are kept.
        uncompared: The number of trees that were kept without comparison, by their `reason`.
    """

    out: str
    trees: int
    kept: int
    dropped: int
    unverified: int
    unchecked: int = 0
    uncompared: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Rejected:
    """A file, sentence, function or record that produced no tree.

    Attributes:
        source: The name of the source.
        path: The file's path relative to the source.
        line: The line, counted from 1, or 0 if the whole file was rejected.
        cause: The reason for the rejection.
    """

    source: str
    path: str
    line: int
    cause: str

    def __str__(self) -> str:
        location = f"{self.path}:{self.line}" if self.line else self.path
        return f"{location}: {self.cause}"


@dataclass(frozen=True)
class IndexInfo:
    """The approximate nearest-neighbor (ANN) index of a store.

    Attributes:
        type: The FAISS index factory string.
        vectors: The number of indexed vectors.
        probes: The number of inverted lists that a query scans.
        recall: The measured fraction of a vector's 200 nearest neighbors that the index retrieves.
        bytes: The size of the index's vector file.
    """

    type: str
    vectors: int
    probes: int
    recall: float
    bytes: int


@dataclass(frozen=True)
class SourceInfo:
    """One source of a store.

    Attributes:
        name: The name of the source.
        location: Its path or URL.
        commit: The git commit that was read, or None.
        files: The number of its files in the store.
        trees: The number of its trees in the store.
        stale: The reason why its trees may be out of date, or None.
    """

    name: str
    location: str
    commit: str | None
    files: int
    trees: int
    stale: str | None


@dataclass(frozen=True)
class Info:
    """The summary of a store.

    Attributes:
        trees: The number of trees.
        files: The number of input files, over all sources.
        rejected: The number of files, sentences, functions and records that produced no tree.
        model: The name of the model that computed the vectors.
        format_version: The version of the store's format.
        model_hash: The hash that identifies the model.
        dimension: The dimension of the vectors.
        shards: The number of Parquet shards.
        bytes: The total size of the files that the manifest lists.
        index: The search index, or None if the store has none.
        sources: The sources.
        problems: A message for each corrupt or missing file, or None unless the store was verified.
    """

    trees: int
    files: int
    rejected: int
    model: str
    format_version: int
    model_hash: str
    dimension: int
    shards: int
    bytes: int
    index: IndexInfo | None
    sources: list[SourceInfo]
    problems: list[str] | None = None


@dataclass(frozen=True)
class Run:
    """The summary of one run of `embed` or `index`.

    Attributes:
        engine: The executor that was used: `local` or `ray`.
        trees: The number of trees in the store after the run.
        embedded: The number of trees that this run embedded.
        parsed_files: The number of files that this run parsed.
        unchanged_files: The number of files whose stored trees were reused without parsing.
        removed_files: The number of files that had trees in the store before the run and have none
            after it.
        rejected: The input that produced no tree.
        skipped: The count of input that was not read, by reason.
        stale: The reason why a source's trees may be out of date, by source name.
        seconds: The wall-clock duration.
    """

    engine: str
    trees: int
    embedded: int
    parsed_files: int
    unchanged_files: int
    removed_files: int
    rejected: list[Rejected]
    skipped: dict[str, int]
    stale: dict[str, str]
    seconds: float


@dataclass(frozen=True)
class Scores:
    """The accuracy of a trained model on held-out trees, from 0 to 1.

    Attributes:
        position: The accuracy of predicting masked node positions.
        parent: The accuracy of predicting masked parents.
        tree_class: The accuracy of predicting a tree's class, or None if no classifier was trained.
        rule_position: The position accuracy of a rule-based baseline.
        rule_parent: The parent accuracy of a rule-based baseline.
    """

    position: float
    parent: float
    tree_class: float | None
    rule_position: float
    rule_parent: float


@dataclass(frozen=True)
class Training:
    """The summary of a training run.

    Attributes:
        model: The directory of the trained model.
        trees: The number of trees in the training corpus.
        steps: The total number of optimizer steps.
        resumed_at: The step at which training resumed from a checkpoint, or 0.
        loss: The mean loss over the last round of steps.
        seconds: The wall-clock duration.
        scores: The accuracy on held-out trees, or None if it was not measured.
    """

    model: str
    trees: int
    steps: int
    resumed_at: int
    loss: float
    seconds: float
    scores: Scores | None = None


@dataclass(frozen=True)
class Evaluation:
    """The metrics of one method on one part of the input.

    A metric that does not apply is None.

    Attributes:
        part: The part's value of `per`, such as a language, or `all`.
        method: The name of the model or baseline.
        trees: The number of trees that are searched.
        queries: The number of queries.
        shortlist: The recall of the 10 nearest trees by edit distance among the `shortlist` nearest
            by this method.
        mutant: The top-1 accuracy of retrieving a randomly edited tree's original.
        correlation: Pearson's correlation with edit distance among trees of equal size, averaged
            over the sizes.
        hit: With `classes`, Hit@1 for trees of the same class.
        map_at_r: With `classes`, MAP@R for trees of the same class.
    """

    part: str
    method: str
    trees: int
    queries: int
    shortlist: float | None = None
    mutant: float | None = None
    correlation: float | None = None
    hit: float | None = None
    map_at_r: float | None = None


@dataclass(frozen=True)
class StepRun:
    """The result of one step of a job.

    Attributes:
        command: The name of the step's command.
        result: The return value of the command's function, except that it is a `Run` for `embed`
            and `index`.
        status: The step's exit status.
    """

    command: str
    result: Any
    status: int


@dataclass(frozen=True)
class JobRun:
    """The result of a job.

    Attributes:
        name: The name of the job.
        steps: The results of the steps, in execution order.
        status: 1 if a step's check failed or a source is stale, and otherwise 0.
    """

    name: str
    steps: list[StepRun]
    status: int


@dataclass(frozen=True)
class JobStatus:
    """The status of a job that was submitted to a Ray cluster.

    Attributes:
        id: The submission id.
        state: `pending`, `running`, `succeeded`, `failed` or `stopped`.
        exit_status: The exit status, or None while the job is pending or running.
        message: The first line of the cluster's status message, or an empty string.
    """

    id: str
    state: str
    exit_status: int | None
    message: str
