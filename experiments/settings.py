"""The scale of the experiments and the locations of their data."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Size:
    """The scale of a run. The field names are the keys of `size.json` in the output directory.

    Attributes:
        training: The maximum number of training trees per model.
        validation: The maximum number of held-out trees per class.
        pairs: The number of tree pairs in tables 2 and 3.
        walks: The number of start trees of the random walks in figure 2.
        trials: The default number of trials.
        draws: The number of samples per trial of table 7.
        parsed: The number of training sentences of the strongest UDPipe parser.
        prompts: The number of prompts per language model.
        options: Overrides of the options of `treeembed.Learner`.
    """

    training: int
    validation: int
    pairs: int
    walks: int
    trials: int
    draws: int
    parsed: int
    prompts: int
    options: dict = field(default_factory=dict)


SIZES = {
    "quick": Size(
        training=64,
        validation=12,
        pairs=12,
        walks=2,
        trials=1,
        draws=1,
        parsed=8,
        prompts=32,
        options={"steps": 2, "width": 16, "layers": 1, "heads": 2},
    ),
    "full": Size(
        training=10_000,
        validation=1000,
        pairs=500,
        walks=30,
        trials=10,
        draws=2,
        parsed=4000,
        prompts=768,
    ),
}


@dataclass(frozen=True)
class Settings:
    size: Size
    treebank_directory: Path
    bigclonebench_directory: Path | None
    output_directory: Path
    czech_directory: Path | None = None
    spacy_model: str | None = None
    language_models: tuple[str, ...] = ()
