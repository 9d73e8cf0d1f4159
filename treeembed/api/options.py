"""The keyword options of the public functions, for type checkers. Their specs validate them."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Literal, TypedDict

from treeembed.config.specs import EngineChoice, Features, Labels, Order, Pooling, Profile, Unit

Location = str | PathLike[str]
Inputs = Location | Sequence[Location] | Mapping[str, Location]
Languages = str | Iterable[str | None] | None


class ReadOptions(TypedDict, total=False):
    unit: Unit | None
    exclude: Sequence[str]
    include_vendored: bool
    language: str | None
    columns: Mapping[str, str]
    carry: Sequence[str]


class EmbedOptions(ReadOptions, total=False):
    parser: str | None
    model: Location | None
    upgrade_model: bool
    text: bool | None
    prune: bool
    strict: bool
    gpus: int | None
    engine: EngineChoice
    address: str | None


class IndexOptions(EmbedOptions, total=False):
    profile: Profile | Location | None
    memory: int | str | None


class ClonesOptions(ReadOptions, total=False):
    min_similarity: float | None
    min_nodes: int | None
    min_overlap: float | None
    skip_tests: bool
    exact: bool
    across: bool
    against: Location | None
    changed_since: str | None
    baseline: Location | None
    update_baseline: bool
    report: Location | None
    engine: EngineChoice
    address: str | None
    progress: bool


class CompareOptions(ReadOptions, total=False):
    by: str | None
    metric: Literal["embedding", "ted"]
    model: Location
    labels: Labels
    sample: int | Literal["all"] | None
    trials: int | None
    seed: int
    regularization: float
    match_lengths: bool
    paired: bool
    drop: Sequence[str]
    min_length: int
    max_length: int | None
    parser: str | None
    metadata: Location | None
    report: Location | None
    out: Location | None
    gpus: int | None
    engine: EngineChoice
    address: str | None


class TrainOptions(ReadOptions, total=False):
    recipe: Literal["search", "paper"]
    init: Location | None
    workers: int
    gpus: int | None
    steps: int | None
    groups: int
    epochs: int
    batch_size: int
    class_weight: float
    order: Order
    pooling: Pooling | None
    width: int
    layers: int
    heads: int
    features: Features
    mask_rate: float
    checkpoint_every: int
    seed: int
    address: str | None


class EvaluateOptions(ReadOptions, total=False):
    models: Location | Sequence[Location]
    per: str
    classes: str | None
    trees: int
    queries: int
    shortlist: int
    seed: int
