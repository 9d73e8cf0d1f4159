"""The schema of model.json, and the loading of model files."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import xxhash
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from treeembed.common.errors import TreeembedError
from treeembed.common.urls import expand_path
from treeembed.config.specs import Order, PaperSettings, Pooling

CONFIG_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
MODEL_FILES = (CONFIG_FILE, WEIGHTS_FILE)
PAPER_WINDOW = 256
# A `search` model's head gets the tree size as a soft thermometer code on a log scale, which
# saturates at about 1,000 nodes.
SIZE_STEP_COUNT = 16
SIZE_STEPS_PER_DOUBLING = 1.6
SATURATION_NODE_COUNT = 2 ** (SIZE_STEP_COUNT / SIZE_STEPS_PER_DOUBLING)
# Segment means vary less between large trees, so they are scaled by this power of the tree size.
SIZE_SCALING_EXPONENT = 0.4
InputsName = Literal[
    "neighbourhoods-1", "features-both-1", "features-linear-1", "features-tables-1"
]
_INPUTS_BY_FEATURES: dict[str, InputsName] = {
    "both": "features-both-1",
    "linear": "features-linear-1",
    "tables": "features-tables-1",
}
_SHIPPED_DIRECTORY = Path(__file__).parent / "shipped"


def list_shipped_models() -> list[str]:
    return sorted(directory.name for directory in _SHIPPED_DIRECTORY.iterdir())


class Architecture(BaseModel):
    """Encoder hyperparameters. `inputs` names a featurization, which is frozen once released."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    inputs: InputsName = "neighbourhoods-1"
    buckets: int = Field(default=3072, ge=1, le=8192)
    width: int = Field(default=128, ge=1)
    layers: int = Field(default=1, ge=0)
    heads: int = Field(default=2, ge=1)
    head_width: int = Field(default=32, ge=1)
    feedforward: int = Field(default=256, ge=1)
    window: int = Field(default=64, ge=1)
    segments: int = Field(default=4, ge=2)
    hidden: int = Field(default=512, ge=1)
    dimension: int = Field(default=128, ge=1)
    pooling: Literal["segments"] | Pooling = "segments"
    order: Order = "depth-first"
    is_masked: bool = False

    @property
    def uses_labels(self) -> bool:
        return self.inputs == "neighbourhoods-1"

    @property
    def is_attention_free(self) -> bool:
        """True if a CPU needs no PyTorch for it. Its vectors are rounded to bfloat16 precision."""
        return self.uses_labels and self.pooling == "segments" and not self.layers


# The fields' own defaults are those of format 1, whose model.json may omit them.
SEARCH_ARCHITECTURE = Architecture(layers=0, hidden=256)


def build_paper_architecture(settings: PaperSettings, class_count: int) -> Architecture:
    """Return the `paper` architecture. With `mask_rate=1`, inputs are masked at inference too."""
    has_class_loss = settings.class_weight > 0 and class_count > 1
    return Architecture(
        inputs=_INPUTS_BY_FEATURES[settings.features],
        buckets=PAPER_WINDOW + 2,
        width=settings.width,
        layers=settings.layers,
        heads=settings.heads,
        head_width=max(settings.width // settings.heads, 1),
        feedforward=2 * settings.width,
        window=PAPER_WINDOW,
        dimension=settings.width,
        pooling=settings.pooling or ("tree-vector" if has_class_loss else "summing-vector"),
        order=settings.order,
        is_masked=settings.mask_rate == 1,
    )


class ModelConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format_version: Literal[1] = 1
    name: str
    architecture: Architecture
    training: dict[str, Any] = {}


@dataclass(frozen=True)
class Model:
    """The contents of a model's files, identified by `hash`. Loading does not import PyTorch."""

    config: ModelConfig = field(compare=False)
    files: dict[str, bytes] = field(compare=False, repr=False)
    hash: str

    @classmethod
    def from_files(cls, files: dict[str, bytes]) -> "Model":
        config = ModelConfig.model_validate_json(files[CONFIG_FILE])
        digest = xxhash.xxh3_128_hexdigest(files[CONFIG_FILE] + files[WEIGHTS_FILE])
        return cls(config=config, files=files, hash=digest)

    @classmethod
    def load(cls, name: str | PathLike[str]) -> "Model":
        """Load a shipped model by name, or any model from its directory."""
        shipped_names = list_shipped_models()
        directory = _SHIPPED_DIRECTORY / name if name in shipped_names else expand_path(name)
        try:
            files = {file_name: (directory / file_name).read_bytes() for file_name in MODEL_FILES}
            return cls.from_files(files)
        except OSError:
            raise TreeembedError(
                f'there is no model "{name}"; expected {" or ".join(shipped_names)}, '
                "or an output directory of `treeembed train`"
            ) from None
        except ValidationError as error:
            raise TreeembedError(
                f"{directory / CONFIG_FILE} is corrupt, or requires a newer treeembed: "
                f"{error.errors()[0]['msg']}"
            ) from None


def create_weights_error(model: Model) -> TreeembedError:
    return TreeembedError(
        f'{WEIGHTS_FILE} of the model "{model.config.name}" is corrupt, '
        "or does not match its architecture"
    )
