"""One spec for each command. Its fields are the API's keywords, the job keys and the flags."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, model_validator

from treeembed.common.errors import TreeembedError
from treeembed.config import defaults
from treeembed.config.base import Inputs, Location, Spec, StringTuple, declare_option, wrap_in_list

Unit = Literal["function", "file"]
Labels = Literal["full", "shape", "upos", "subtypes", "upos+subtypes"]
Metric = Literal["ted", "embedding", "pq-gram", "kernel", "gromov-wasserstein"]
Family = Literal["uniform", "star", "balanced", "linear", "markov", "context-free"]
Order = Literal["depth-first", "breadth-first", "text", "random"]
Pooling = Literal["summing-vector", "tree-vector", "mean"]
Features = Literal["both", "linear", "tables"]
EngineChoice = Literal["auto", "local", "ray"]

_MAX_COUNT = 10**9
_MIN_SAMPLE_POOL_SIZE = 10_000
_POOLED_TREE_BUDGET = 600_000
_PARSER_METAVAR = "spacy:MODEL|udpipe:FILE"
_MODEL_METAVAR = "search|paper|DIR"
_INCOMPATIBLE_WITH_DEDUP = (
    "pairs",
    "across",
    "against",
    "changed_since",
    "baseline",
    "report",
    "fail_on_new",
)
_INPUT = "input"
_EXECUTION = "execution"
_OUTPUT = "output"
_THRESHOLDS = "clone thresholds"
_FILTERS = "clone filters"
_SETS = "sets"
_ESTIMATE = "estimate"
_SEARCH_RECIPE = "search recipe"
_PAPER_RECIPE = "paper recipe"
HELP_SECTIONS = (
    _THRESHOLDS,
    _FILTERS,
    _SETS,
    _ESTIMATE,
    _SEARCH_RECIPE,
    _PAPER_RECIPE,
    _OUTPUT,
    _INPUT,
    _EXECUTION,
)


def _split_names(values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(" ".join(values).replace(",", " ").split())


def _require_html_suffix(path: str) -> str:
    if not path.lower().endswith((".html", ".htm")):
        raise ValueError(f"`report` writes HTML, so {path} must end in .html")
    return path


def _declare_seed(section: str | None = None) -> Any:
    return declare_option(0, "the random seed", "S", section, ge=0, lt=2**63)


def _declare_unit() -> Any:
    return declare_option(None, "one tree per function, or per file or record", section=_INPUT)


def _declare_labels() -> Any:
    return declare_option(
        "full", "shape keeps only a node's side; upos and subtypes add to a relation"
    )


def _declare_parser(section: str) -> Any:
    return declare_option(None, "for inputs of raw text (.txt)", _PARSER_METAVAR, section)


def _declare_query_language() -> Any:
    return declare_option(None, "the language of code on standard input, or of records with none")


HtmlPath = Annotated[Location, AfterValidator(_require_html_suffix)]


class Profile(Spec):
    """The budget and type of an ANN index.

    Attributes:
        memory: The budget for the vectors. The most accurate type that fits is built.
        recall: The target recall, which determines the number of inverted lists to probe.
        bytes_per_vector: An additional limit on the size of a vector's code.
        factory: A FAISS factory string, which overrides the selection of a type.
    """

    memory: ByteSize = Field(default=ByteSize(defaults.INDEX_MEMORY_BYTES), gt=0)
    recall: float = Field(default=0.99, gt=0, le=1)
    bytes_per_vector: int | None = Field(default=None, ge=1)
    factory: str | None = None

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        """Read a profile from the YAML file at `path`."""
        import yaml

        from treeembed.common.yaml_loader import BoundedLoader

        try:
            values = yaml.load(Path(path).read_bytes(), BoundedLoader)
            if not isinstance(values, dict):
                raise TreeembedError("expected keys such as `memory: 4GB`")
            return cls.validate_options(**{str(key): value for key, value in values.items()})
        except OSError as error:
            raise TreeembedError(f"{path}: {error.strerror}") from None
        except (yaml.YAMLError, TreeembedError) as error:
            # Without backticks, the command line does not show the file's keys as flags.
            problem = " ".join(str(error).replace("`", "").split())
            raise TreeembedError(f"{path}: {problem}") from None


class ReadSpec(Spec):
    inputs: Inputs = declare_option(
        ...,
        "a file, directory, quoted glob, git URL[#REVISION], s3:// URL, or @FILE that lists these",
        "[NAME=]INPUT",
    )
    unit: Unit | None = _declare_unit()
    exclude: StringTuple = declare_option((), "skip paths, as in .gitignore", "PATTERN", _INPUT)
    include_vendored: bool = declare_option(
        False, "also read vendored and minified code", section=_INPUT
    )
    language: str | None = declare_option(
        None, "the language of records that name none", section=_INPUT
    )
    columns: dict[Literal["id", "language", "code", "parents", "labels"], str] = declare_option(
        {}, "the column of a record's id, language, code, parents or labels", "ROLE=COLUMN", _INPUT
    )
    carry: StringTuple = declare_option((), "keep this column of each record", "COLUMN", _INPUT)


class ExecutionSpec(Spec):
    engine: EngineChoice = declare_option(
        "auto",
        "auto selects Ray for a cluster, and for a store update of 2 GiB on over 4 cores",
        section=_EXECUTION,
    )
    address: str | None = declare_option(None, "the Ray cluster to run on", "URL", _EXECUTION)
    gpus: int | None = declare_option(
        None,
        "the number of GPUs for Ray, which an autoscaler then adds; default: those present",
        section=_EXECUTION,
        ge=1,
    )

    @model_validator(mode="after")
    def _validate_engine(self) -> Self:
        for keyword in ("address", "gpus"):
            if self.engine == "local" and getattr(self, keyword):
                raise ValueError(f'`{keyword}` cannot be combined with `engine="local"`')
        return self


class EmbedSpec(ReadSpec, ExecutionSpec):
    """Where `model`, `unit` and `text` are None, an existing store keeps its settings.

    Where `exclude` and `include_vendored` are None, each source keeps its stored value.
    """

    out: Location = declare_option(..., "a directory, or s3://BUCKET/PREFIX", "STORE")
    exclude: StringTuple | None = declare_option(  # type: ignore[assignment]
        None, "skip paths, as in .gitignore; stored with each source", "PATTERN", _INPUT
    )
    include_vendored: bool | None = declare_option(  # type: ignore[assignment]
        None, "also read vendored and minified code; stored with each source", section=_INPUT
    )
    parser: str | None = _declare_parser(_INPUT)
    model: Location | None = declare_option(
        None, f"the encoder; default: the store's, or else {defaults.MODEL}", _MODEL_METAVAR
    )
    upgrade_model: bool = declare_option(False, "embed the whole store again with `model`")
    text: bool | None = declare_option(None, "whether to store each tree's text")
    prune: bool = declare_option(False, "remove the sources that are not among the inputs")
    strict: bool = declare_option(False, "change nothing and fail if any input is rejected")


class IndexSpec(EmbedSpec):
    profile: Profile | Location | None = declare_option(
        None, "YAML with memory, recall or factory", "FILE"
    )
    memory: ByteSize | None = declare_option(
        None,
        f"the budget for the vectors; default: {defaults.INDEX_MEMORY_BYTES >> 30}GiB",
        "SIZE",
        gt=0,
    )


class SearchSpec(Spec):
    k: int = declare_option(10, "hits per query", ge=1, le=_MAX_COUNT)
    exact: bool = declare_option(False, "search exhaustively, without the ANN index")
    candidates: int | None = declare_option(None, "ANN candidates to re-rank per query", ge=1)
    labels: Labels = _declare_labels()
    language: str | None = _declare_query_language()
    skip_self: bool = declare_option(False, "omit the query's own entry in the store")


class ClonesSpec(ReadSpec, ExecutionSpec):
    """A threshold of None takes its default. `dedup` has stricter ones, and no minimum size."""

    min_similarity: float | None = declare_option(
        None,
        f"by tree edit distance; default: {defaults.CLONE_SIMILARITY}, "
        f"or {defaults.DEDUP_SIMILARITY} with `dedup`",
        section=_THRESHOLDS,
        ge=0.001,
        le=1,
    )
    min_nodes: int | None = declare_option(
        None,
        f"default: {defaults.MIN_FUNCTION_NODES} for code, "
        f"{defaults.MIN_TREE_NODES} for other trees",
        section=_THRESHOLDS,
        ge=1,
        le=_MAX_COUNT,
    )
    min_overlap: float | None = declare_option(
        None,
        f"of identifiers and literals; default: {defaults.CLONE_OVERLAP}, "
        f"or {defaults.DEDUP_OVERLAP} with `dedup`; 0 compares structure alone",
        section=_THRESHOLDS,
        ge=0,
        le=1,
    )
    skip_tests: bool = declare_option(False, "omit tests, by path or name", section=_THRESHOLDS)
    pairs: bool = declare_option(False, "list every pair instead of groups", section=_OUTPUT)
    exact: bool = declare_option(False, "compare all pairs exhaustively", section=_THRESHOLDS)
    across: bool = declare_option(False, "only clones between different sources", section=_FILTERS)
    against: Location | None = declare_option(
        None, "only clones between the input and this store or input", "STORE", _FILTERS
    )
    changed_since: Location | None = declare_option(
        None, "only clones of trees changed since the merge base", "REV", _FILTERS
    )
    baseline: Location | None = declare_option(
        None, "only clones that this file has not accepted", "FILE", _FILTERS
    )
    update_baseline: bool = declare_option(False, "accept all current clones", section=_FILTERS)
    fail_on_new: bool = declare_option(
        False, "exit 1 if a clone is reported, or new input cannot be checked", section=_FILTERS
    )
    gpus: None = None
    report: HtmlPath | None = declare_option(
        None, "also write an HTML report that shows the edits", "FILE.html", _OUTPUT
    )
    dedup: bool = declare_option(False, "decide for every tree whether to keep it", section=_OUTPUT)
    out: Location | None = declare_option(None, "for the Parquet files of `dedup`", "DIR", _OUTPUT)

    @property
    def min_node_counts(self) -> tuple[int, int]:
        """The minimum node count of a function, and of any other tree."""
        min_nodes = self.min_nodes or int(self.dedup)
        return min_nodes or defaults.MIN_FUNCTION_NODES, min_nodes or defaults.MIN_TREE_NODES

    @property
    def overlap_threshold(self) -> float:
        if self.min_overlap is not None:
            return self.min_overlap
        return defaults.DEDUP_OVERLAP if self.dedup else defaults.CLONE_OVERLAP

    @property
    def similarity_threshold(self) -> float:
        if self.min_similarity is not None:
            return self.min_similarity
        return defaults.DEDUP_SIMILARITY if self.dedup else defaults.CLONE_SIMILARITY

    @property
    def is_leakage_check(self) -> bool:
        return bool(self.against) and not self.changed_since

    @property
    def finds_exact_copies(self) -> bool:
        """True if an exact copy is reported at any size. An explicit `min_nodes` is respected."""
        return self.is_leakage_check and self.min_nodes is None

    @property
    def is_gate(self) -> bool:
        return self.fail_on_new and not self.update_baseline

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        dependencies = (("dedup", "out"), ("out", "dedup"), ("update_baseline", "baseline"))
        for keyword, required_keyword in dependencies:
            if getattr(self, keyword) and not getattr(self, required_keyword):
                raise ValueError(f"`{keyword}` requires `{required_keyword}`")
        if self.baseline and "://" in self.baseline:
            raise ValueError("`baseline` must be a local file")
        conflicts = [("dedup", keyword) for keyword in _INCOMPATIBLE_WITH_DEDUP]
        conflicts.append(("update_baseline", "changed_since"))
        if not self.changed_since:
            conflicts.append(("across", "against"))
        for first, second in conflicts:
            if getattr(self, first) and getattr(self, second):
                raise ValueError(f"`{first}` cannot be combined with `{second}`")
        return self


class CompareSpec(ReadSpec, ExecutionSpec):
    """The default `sample` is the paper's, or as large as the smallest set allows.

    `regularization` is in units of the distance from a tree to its nearest in another sample.
    """

    by: str | None = declare_option(
        None,
        "split by source, path, directory, language, document, a CoNLL-U comment or a column",
        "KEY",
        _SETS,
    )
    metric: Literal["embedding", "ted"] = declare_option(
        "embedding", "the transport cost between two trees", section=_ESTIMATE
    )
    model: Location = declare_option(
        defaults.FEATURES_MODEL,
        "the vectors of the embedding metric",
        f"{defaults.FEATURES_MODEL}|{_MODEL_METAVAR}",
        _ESTIMATE,
    )
    labels: Labels = declare_option("full", "the labels of the ted metric", section=_ESTIMATE)
    sample: Annotated[int, Field(ge=2, le=_MAX_COUNT)] | Literal["all"] | None = declare_option(
        None,
        f"trees per sample; default: up to {defaults.EMBEDDING_SAMPLE_SIZE}, "
        f"or {defaults.TED_SAMPLE_SIZE} for ted",
        section=_ESTIMATE,
    )
    trials: int | None = declare_option(
        None,
        f'repetitions; default: {defaults.TRIAL_COUNT}, or fewer with `sample="all"`',
        section=_ESTIMATE,
        ge=1,
        le=1000,
    )
    seed: int = _declare_seed(_ESTIMATE)
    regularization: float = declare_option(
        0.04, "Sinkhorn's epsilon, relative to the data's scale", section=_ESTIMATE, ge=1e-5, le=1e3
    )
    match_lengths: bool = declare_option(
        False, "give every sample the same length distribution", section=_SETS
    )
    paired: bool = declare_option(
        False, "also compare translations sentence by sentence", section=_SETS
    )
    drop: Annotated[StringTuple, AfterValidator(_split_names)] = declare_option(
        (), "remove the nodes with this relation, such as punct", "RELATION", _SETS
    )
    min_length: int = declare_option(1, "in nodes, after `drop`", section=_SETS, ge=1)
    max_length: int | None = declare_option(None, "in nodes, after `drop`", section=_SETS, ge=1)
    parser: str | None = _declare_parser(_SETS)
    explain: tuple[str, str] | None = declare_option(
        None, "explain why these two sets differ", ("A", "B"), _OUTPUT
    )
    diversity: bool = declare_option(
        False, "add each set's diversity, and each pair's precision and recall", section=_OUTPUT
    )
    metadata: Location | None = declare_option(
        None, "a table with the columns name, label and family", "FILE.csv", _OUTPUT
    )
    report: HtmlPath | None = declare_option(
        None, "also write an HTML report of figures and explanations", "FILE.html", _OUTPUT
    )
    out: Location | None = declare_option(
        None, "also write the figures and tables as files", "DIR", _OUTPUT
    )

    def get_trial_count(self, sample_size: int) -> int:
        """`sample="all"` takes fewer trials if `sample_size` exceeds the default size."""
        if self.trials:
            return self.trials
        if self.sample != "all":
            return defaults.TRIAL_COUNT
        cost_ratio = min((self._default_sample_size / sample_size) ** 2, 1)
        return max(round(defaults.TRIAL_COUNT * cost_ratio), 1)

    @property
    def requested_sample_size(self) -> int | None:
        return None if self.sample == "all" else self.sample or self._default_sample_size

    @property
    def _default_sample_size(self) -> int:
        return defaults.TED_SAMPLE_SIZE if self.metric == "ted" else defaults.EMBEDDING_SAMPLE_SIZE

    @property
    def uses_features(self) -> bool:
        return self.metric == "embedding" and self.model == defaults.FEATURES_MODEL

    def select_used_annotation(self, available: tuple[str, ...]) -> tuple[str, ...]:
        """Return those of `available`, "upos" and "subtypes", that the ground metric reads."""
        requested = self.labels.split("+")
        return tuple(name for name in available if self.uses_features or name in requested)

    def get_pool_size(self, set_count: int) -> int | None:
        """Return the number of trees to keep of each set, or None to keep all."""
        sample_size = self.requested_sample_size
        if sample_size is None or self.paired:
            return None
        pool_size = max(_MIN_SAMPLE_POOL_SIZE, 4 * sample_size)
        return min(pool_size, max(_POOLED_TREE_BUDGET // max(set_count, 1), 5 * sample_size // 2))

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        unused_keyword = "model" if self.metric == "ted" else "labels"
        if not self.is_default(unused_keyword):
            raise ValueError(f'`{unused_keyword}` does not apply to `metric="{self.metric}"`')
        if self.max_length and self.max_length < self.min_length:
            raise ValueError("`max_length` is below `min_length`")
        if self.metadata and not (self.report or self.out):
            raise ValueError("`metadata` labels figures, so it requires `report` or `out`")
        return self


class ParseSpec(Spec):
    inputs: Inputs = declare_option(
        ..., "a .txt file, a directory, glob, archive or URL with such files, or -", "[NAME=]INPUT"
    )
    parser: str = declare_option(..., "the dependency parser", _PARSER_METAVAR)


class ParsersSpec(Spec):
    model: Location = declare_option(defaults.COMPARISON_MODEL, "the encoder", _MODEL_METAVAR)
    worst: int = declare_option(5, "the worst sentences to list per system", ge=0)
    seed: int = _declare_seed()


class DistanceSpec(Spec):
    metric: Metric = declare_option("ted", "the distance between two trees")
    model: Location = declare_option(
        defaults.MODEL, "the encoder of the embedding metric", _MODEL_METAVAR
    )
    labels: Labels = _declare_labels()
    language: str | None = _declare_query_language()
    unit: Unit | None = _declare_unit()
    by_position: bool = declare_option(False, "pair the trees by position, and ignore their ids")

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.metric == "embedding" and self.labels != "full":
            raise ValueError(
                f'`labels="{self.labels}"` does not apply to `metric="embedding"`: '
                "a model uses the labels that it was trained on"
            )
        return self


class GenerateSpec(Spec):
    family: Family = declare_option(..., "the distribution of the trees")
    like: Inputs = declare_option(..., "sample the trees' sizes from this input", "TREEBANK")
    count: int = declare_option(..., "the number of trees", ge=1)
    seed: int = declare_option(0, "the random seed", "S", ge=0)
    order: int | None = declare_option(
        None, f"markov: attach to the last N - 1 nodes; default: {defaults.MARKOV_ORDER}", ge=2
    )

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.order and self.family != "markov":
            raise ValueError("`order` applies to the markov family only")
        return self


class PaperSettings(Spec):
    """The paper does not state `layers` or the fields after it."""

    epochs: int = declare_option(10, "passes over the corpus", section=_PAPER_RECIPE, ge=1)
    batch_size: int = declare_option(32, "trees per step", section=_PAPER_RECIPE, ge=1)
    class_weight: float = declare_option(
        0.8, "the weight of the class loss", section=_PAPER_RECIPE, ge=0, allow_inf_nan=False
    )
    order: Order = declare_option("depth-first", "the node order", section=_PAPER_RECIPE)
    pooling: Pooling | None = declare_option(
        None, "how node vectors are pooled; default: selected in training", section=_PAPER_RECIPE
    )
    width: int = declare_option(256, "the hidden size", section=_PAPER_RECIPE, ge=1)
    layers: int = declare_option(2, "transformer layers", section=_PAPER_RECIPE, ge=1)
    heads: int = declare_option(4, "attention heads", section=_PAPER_RECIPE, ge=1)
    features: Features = declare_option(
        "both", "how the ten node features are embedded", section=_PAPER_RECIPE
    )
    mask_rate: float = declare_option(
        1.0, "the fraction of nodes that are masked", section=_PAPER_RECIPE, gt=0, le=1
    )

    def compute_step_count(self, tree_count: int) -> int:
        return -(-self.epochs * tree_count // self.batch_size)


class LearnerSpec(PaperSettings):
    steps: int | None = declare_option(
        None,
        f"optimizer steps; default: {defaults.SEARCH_TRAINING_STEPS} for the search recipe, "
        "by `epochs` for the paper recipe",
        ge=1,
    )
    seed: int = _declare_seed()


class TrainSpec(ReadSpec, LearnerSpec, ExecutionSpec):
    out: Location = declare_option(..., "for the model and its checkpoints", "DIR")
    init: Location | None = declare_option(
        None,
        f"fine-tune this model, by default for {defaults.FINE_TUNING_STEPS} steps",
        "search|DIR",
        _SEARCH_RECIPE,
    )
    recipe: Literal["search", "paper"] = declare_option("search", "the architecture and loss")
    workers: int = declare_option(1, "each uses a GPU if there is one", section=_EXECUTION, ge=1)
    groups: int = declare_option(
        16, "groups of neighbouring trees per step, over all workers", section=_SEARCH_RECIPE, ge=1
    )
    checkpoint_every: int = declare_option(1000, "the checkpoint interval", "STEPS", ge=1)
    engine: Literal["auto"] = "auto"

    @property
    def recipe_options(self) -> set[str]:
        return set(PaperSettings.model_fields) if self.recipe == "paper" else {"groups", "init"}

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        for keyword in sorted({"groups", "init", *PaperSettings.model_fields}):
            if keyword not in self.recipe_options and not self.is_default(keyword):
                raise ValueError(f'`{keyword}` does not apply to `recipe="{self.recipe}"`')
        if self.gpus not in (None, self.workers):
            raise ValueError("each worker uses one GPU, so `gpus` must equal `workers`")
        batch_keyword = "batch_size" if self.recipe == "paper" else "groups"
        batch_size = getattr(self, batch_keyword)
        if batch_size < self.workers:
            raise ValueError(
                f"`{batch_keyword}={batch_size}` leaves some of {self.workers} workers idle"
            )
        return self


class EvaluateSpec(ReadSpec):
    models: Annotated[tuple[Location, ...], Field(min_length=1), BeforeValidator(wrap_in_list)] = (
        declare_option(("search", "paper"), "a model to evaluate; repeatable", _MODEL_METAVAR)
    )
    per: str = declare_option("language", "evaluate each of its values separately", "COLUMN|all")
    classes: str | None = declare_option(
        None, "measure retrieval of the same class, instead of by edit distance", "COLUMN"
    )
    trees: int = declare_option(
        20_000, "the maximum number of distinct trees to search", ge=50, le=1_000_000
    )
    queries: int = declare_option(500, "the number of queries", ge=1, le=100_000)
    shortlist: int = declare_option(200, "candidates to re-rank per query", ge=1)
    seed: int = _declare_seed()


class ProbeSpec(Spec):
    treebank: Location = declare_option(..., "CoNLL-U: a file or a directory")
    model: Location = declare_option(
        ..., "a name on Hugging Face, a directory, search or paper", "NAME"
    )
    out: Location = declare_option(..., "the directory for the probe", "PROBE")
    layer: int | Literal["all"] = declare_option("all", "the layer to probe")
    rank: int = declare_option(128, "the probe's dimension", ge=2, le=8192)
    epochs: int | None = declare_option(
        None, f"default: {defaults.PROBE_EPOCHS}, or more on a small treebank", ge=1
    )
    seed: int = _declare_seed()


class ProbeUseSpec(Spec):
    probe: Location = declare_option(..., "the directory that fit wrote")
    layer: int | None = declare_option(None, "default: the best layer")
    model: Location | None = declare_option(None, "the probe's model, if it has moved", "DIR")
    progress: bool = True
    sentences: StringTuple = declare_option((), "a sentence to draw; repeatable", "SENT_ID")
    count: int | None = declare_option(
        None, f"sentences per page; default: {defaults.GALLERY_SENTENCE_COUNT}", ge=1, le=1000
    )
    seed: int = declare_option(0, "the seed of the random embeddings", "S", ge=0)
