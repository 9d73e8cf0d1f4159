"""The public functions. Each imports its implementation when it is called."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from treeembed.api.options import (
    ClonesOptions,
    EmbedOptions,
    EvaluateOptions,
    IndexOptions,
    Inputs,
    Languages,
    Location,
    ReadOptions,
    TrainOptions,
)
from treeembed.api.store import Store
from treeembed.common.progress import Progress
from treeembed.common.skipped import merge_skipped_reports
from treeembed.common.urls import expand_path
from treeembed.common.validation import (
    convert_to_list,
    convert_to_paths,
    require_path,
    require_string,
)
from treeembed.config import defaults, specs
from treeembed.config.specs import Family, Labels, Metric, Unit
from treeembed.jobs.commands import run_spec
from treeembed.models.config import Model
from treeembed.results.core import (
    CloneGroup,
    ClonePair,
    Clones,
    Deduplication,
    Distance,
    Evaluation,
    JobRun,
    Training,
    Tree,
)
from treeembed.results.parser_scores import ParserScore

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from treeembed.jobs.submission import Submission
    from treeembed.trees.forest import Forest


def embed(
    inputs: Inputs, out: Location, *, progress: bool = True, **options: Unpack[EmbedOptions]
) -> Store:
    """Embed the trees of `inputs` into a store. An existing store is updated incrementally.

    Args:
        inputs: Files, directories, globs, git or `s3://` URLs, or a mapping from names to these.
        out: The store's directory, or `s3://BUCKET/PREFIX`.
        progress: Show progress on standard error.
        options: The fields of `EmbedOptions`.

    Returns:
        The updated store. Its `run` attribute summarizes the update.
    """
    spec = specs.EmbedSpec.validate_options(inputs=inputs, out=out, **options)
    return Store(spec.out, run_spec(spec, Progress(progress)))


def index(
    inputs: Inputs, out: Location, *, progress: bool = True, **options: Unpack[IndexOptions]
) -> Store:
    """Embed the trees of `inputs`, then build or update the store's ANN index.

    Args:
        inputs: As for `embed`.
        out: The store's directory, or `s3://BUCKET/PREFIX`.
        progress: Show progress on standard error.
        options: The fields of `IndexOptions`.

    Returns:
        The updated store. Its `run` attribute summarizes the update.
    """
    spec = specs.IndexSpec.validate_options(inputs=inputs, out=out, **options)
    return Store(spec.out, run_spec(spec, Progress(progress)))


@overload
def clones(
    inputs: Inputs, *, dedup: Literal[True], out: Location, **options: Unpack[ClonesOptions]
) -> Deduplication: ...
@overload
def clones(
    inputs: Inputs, *, pairs: Literal[True], **options: Unpack[ClonesOptions]
) -> Clones[ClonePair]: ...
@overload
def clones(inputs: Inputs, **options: Unpack[ClonesOptions]) -> Clones[CloneGroup]: ...
def clones(inputs: Inputs, *, progress: bool = True, **options: Any) -> Any:
    """Detect the near-duplicates in a store or in files.

    Args:
        inputs: A store, or inputs as for `embed`.
        progress: Show progress on standard error.
        options: The fields of `ClonesOptions`, and `pairs=True`, or `dedup=True` with `out`.

    Returns:
        `Clones` of `CloneGroup`, or of `ClonePair` with `pairs`; a `Deduplication` with `dedup`.
    """
    spec = specs.ClonesSpec.validate_options(inputs=inputs, **options)
    return run_spec(spec, Progress(progress))


@merge_skipped_reports()
def token_vectors(
    inputs: Inputs, *, weighted: bool = True, **options: Unpack[ReadOptions]
) -> tuple[list[Tree], "csr_array"]:
    """Compute a sparse vector of each tree's tokens in their syntactic contexts.

    Args:
        inputs: Stores, or inputs as for `embed`.
        weighted: Weight each feature by its rarity among these trees.
        options: The fields of `ReadOptions`.

    Returns:
        The trees, and a sparse matrix with one row per tree.
    """
    spec = specs.ReadSpec.validate_options(inputs=inputs, **options)
    from treeembed.token_index.token_vectors import compute_token_vectors

    return compute_token_vectors(spec, weighted)


def parsers(
    gold: Location,
    systems: Inputs,
    *,
    model: Location = defaults.COMPARISON_MODEL,
    worst: int = 5,
    seed: int = 0,
) -> list[ParserScore]:
    """Score dependency parses against gold trees.

    Args:
        gold: A CoNLL-U file or directory, or CoNLL-U text.
        systems: Parses of the same text, in the same forms, or a mapping from names to these.
        model: The encoder of the embedding distance.
        worst: The number of worst sentences to return per system.
        seed: The random seed of the bootstrap.

    Returns:
        One score per system.
    """
    spec = specs.ParsersSpec.validate_options(model=model, worst=worst, seed=seed)
    require_path("gold", gold)
    from treeembed.evaluation.parser_scoring import score_parsers
    from treeembed.models.embedder import get_cached_embedder

    if isinstance(systems, Mapping):
        parses = convert_to_paths("systems", systems.values())
        named_parses = list(zip(map(str, systems), parses, strict=True))
    else:
        named_parses = [("", item) for item in convert_to_paths("systems", systems)]
    embedder = get_cached_embedder(Model.load(spec.model))
    return score_parsers(gold, named_parses, embedder, spec.worst, spec.seed)


def align(gold: Location, system: Location) -> tuple["Forest", "Forest"]:
    """Align a parse with gold trees by their text.

    Args:
        gold: A CoNLL-U file or directory, or CoNLL-U text.
        system: A parse of the same text.

    Returns:
        The gold trees, and for each the system's tree over the same text.
    """
    require_path("gold", gold)
    require_path("system", system)
    from treeembed.evaluation.parser_scoring import align_parses

    return align_parses(gold, system)


def parse(texts: str | Iterable[str], parser: str) -> str:
    """Parse raw text with a dependency parser.

    Args:
        texts: One document, or several.
        parser: `spacy:MODEL` or `udpipe:FILE`.

    Returns:
        The sentences as CoNLL-U.
    """
    require_string("parser", parser)
    text_list = convert_to_list("texts", texts)
    for text_index, text in enumerate(text_list):
        require_string(f"texts[{text_index}]", text)
    from treeembed.readers.raw_text import parse_text

    return parse_text(text_list, parser)


@merge_skipped_reports()
def distance(
    a: Any,
    b: Any,
    metric: Metric = "ted",
    *,
    model: Location = defaults.MODEL,
    labels: Labels = "full",
    language: Languages = None,
    unit: Unit | None = None,
    by_position: bool = False,
) -> list[Distance]:
    """Compute the distance from each tree of `a` to its counterpart in `b`.

    Trees pair by id if both sides have the same ids, and by position if no shared id contradicts
    that.

    Args:
        a: Anything that `Store.search` accepts as queries.
        b: The counterparts, in the same forms.
        metric: "ted", "embedding", "pq-gram", "kernel" or "gromov-wasserstein".
        model: The encoder of the "embedding" metric.
        labels: With "shape", a node's label is only its side. "upos", "subtypes" and
            "upos+subtypes" add those annotations to the labels of dependency trees.
        language: The language of source code that is passed as text.
        unit: One tree per "function", or per "file".
        by_position: Pair the trees by position, and ignore their ids.

    Returns:
        One distance per pair.

    Raises:
        TreeembedError: The trees pair neither by id nor by position.
    """
    from treeembed.loading.inline_inputs import read_items
    from treeembed.retrieval.pair_distances import compute_pair_distances
    from treeembed.retrieval.pairing import pair_trees

    spec = specs.DistanceSpec.validate_options(
        metric=metric, model=model, labels=labels, unit=unit, by_position=by_position
    )
    if isinstance(language, Iterator):
        language = list(language)
    first_items, second_items = (read_items(side, language, spec.unit) for side in (a, b))
    first, second = pair_trees(first_items, second_items, spec.by_position)
    distances = compute_pair_distances(spec, first, second)
    return list(map(Distance, first.trees, second.trees, distances.tolist()))


def generate(
    family: Family, like: Inputs, count: int, *, seed: int = 0, order: int | None = None
) -> Iterator[str]:
    """Generate random dependency trees.

    Args:
        family: "uniform", "star", "balanced", "linear", "markov" or "context-free".
        like: The treebank or store from which the trees' sizes are sampled.
        count: The number of trees.
        seed: The random seed.
        order: For "markov", a node attaches to one of the last `order - 1` nodes.

    Returns:
        Blocks of CoNLL-U text, each with many sentences.
    """
    spec = specs.GenerateSpec.validate_options(
        family=family, like=like, count=count, seed=seed, order=order
    )
    from treeembed.evaluation.generation import generate_treebank

    return generate_treebank(spec)


def train(
    inputs: Inputs, out: Location, *, progress: bool = True, **options: Unpack[TrainOptions]
) -> Training:
    """Train a model with Ray Train, or resume from the last checkpoint in `out`.

    Args:
        inputs: The corpus: stores, or inputs as for `embed`.
        out: The directory for the model and its checkpoints.
        progress: Show progress on standard error.
        options: The fields of `TrainOptions`.

    Returns:
        A summary of the run.
    """
    spec = specs.TrainSpec.validate_options(inputs=inputs, out=out, **options)
    return run_spec(spec, Progress(progress))


def evaluate(
    inputs: Inputs, *, progress: bool = True, **options: Unpack[EvaluateOptions]
) -> list[Evaluation]:
    """Measure the retrieval quality of models on `inputs`, beside untrained baselines.

    Args:
        inputs: Stores, or inputs as for `embed`.
        progress: Show progress on standard error.
        options: The fields of `EvaluateOptions`.

    Returns:
        The scores of each model and baseline, for each value of `per`.
    """
    spec = specs.EvaluateSpec.validate_options(inputs=inputs, **options)
    from treeembed.evaluation.evaluate import evaluate_models

    return evaluate_models(spec, Progress(progress))


def run(job: Location, *, address: str | None = None, progress: bool = True) -> JobRun:
    """Run the steps of a job file.

    Args:
        job: The path of the YAML file.
        address: The Ray cluster that this machine is a node of. By default the job runs locally.
        progress: Show progress on standard error.

    Returns:
        Each step's result, and the job's exit status.
    """
    require_path("job", job)
    if address is not None:
        require_string("address", address)
    from treeembed.jobs.runner import load_job, run_job

    return run_job(load_job(expand_path(job)), address, progress)


def submit(job: Location, address: str) -> "Submission":
    """Submit a job file to a Ray cluster, without waiting for it.

    Args:
        job: The path of the YAML file.
        address: The URL of the cluster's dashboard, such as `http://HOST:8265`.

    Returns:
        A handle to poll, wait for or stop the job.
    """
    require_path("job", job)
    require_string("address", address)
    from treeembed.jobs.submission import submit_job

    return submit_job(expand_path(job), address, "table")
