"""Fitting probes to the layers of an encoder, and saving and loading them."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from treeembed.common.arrays import Int64Array
from treeembed.common.devices import limit_torch_threads, select_device
from treeembed.common.disk import open_as_utf8_path
from treeembed.common.errors import TreeembedError
from treeembed.common.progress import Progress
from treeembed.common.threads import map_threads
from treeembed.common.urls import expand_path
from treeembed.config import defaults
from treeembed.config.specs import ProbeSpec
from treeembed.loading.treebank import Treebank
from treeembed.models.config import list_shipped_models
from treeembed.probing import encoders, metrics, sentences
from treeembed.probing.activations import LayerActivations, load_or_compute_activations
from treeembed.probing.probe import (
    TRAINING_BATCH_SIZE,
    Probe,
    compute_squared_distances,
    train_probe,
)
from treeembed.results.probing import Fit, ProbeScore
from treeembed.storage import outputs
from treeembed.storage.backend import LocalStorage

_METADATA_FILE = "probe.json"
_WEIGHTS_FILE = "probe.safetensors"
_FORMAT_NAME = "treeembed-probe"
_FORMAT_VERSION = 1
_TRAINING_FINGERPRINTS_KEY = "trained-on"
_SCORING_BATCH_SIZE = 256
# By default, a small treebank gets more epochs, up to the maximum, to reach the target step count.
_MAX_DEFAULT_EPOCHS = 30
_TARGET_STEP_COUNT = 2000


def fit_probes(spec: ProbeSpec, progress: Progress) -> Fit:
    start_time = time.perf_counter()
    _require_usable_output(spec)
    treebank = sentences.load_treebank(spec.treebank)
    train_indices, dev_indices, test_indices = sentences.split_treebank(treebank, spec.seed)
    batches = list(sentences.iter_batches(treebank, train_indices, TRAINING_BATCH_SIZE))
    if not batches:
        raise TreeembedError("a probe needs sentences of more than one word")
    encoder = encoders.load_word_encoder(spec.model)
    if spec.layer == "all":
        layers = list(range(encoder.layer_count + 1))
    elif 0 <= spec.layer <= encoder.layer_count:
        layers = sorted({0, spec.layer})
    else:
        raise TreeembedError(
            f'`layer={spec.layer}` is out of range: "{spec.model}" has the layers 0 to '
            f"{encoder.layer_count}"
        )
    output_directory = expand_path(spec.out)
    model_location = _resolve_model_location(spec.model)
    output_directory.mkdir(parents=True, exist_ok=True)
    activations = load_or_compute_activations(
        encoder, treebank, np.arange(len(treebank.sentences)), layers, progress
    )
    epochs = spec.epochs or max(
        defaults.PROBE_EPOCHS, min(_TARGET_STEP_COUNT // len(batches), _MAX_DEFAULT_EPOCHS)
    )

    def train_layer(layer: int) -> Probe:
        probe = train_probe(activations[layer], batches, spec.rank, epochs, spec.seed)
        advance(1)
        return probe

    with (
        progress.track_step("probing", len(layers), "layers") as advance,
        limit_torch_threads(len(layers)),
    ):
        probes = dict(zip(layers, map_threads(train_layer, layers), strict=True))
    dev_scores = score_layers(treebank, dev_indices, probes, activations)
    test_scores = score_layers(treebank, test_indices, probes, activations)
    if spec.layer == "all":
        # The first score is that of the chain baseline.
        default_layer = layers[int(np.argmax([score.uuas for score in dev_scores[1:]]))]
    else:
        default_layer = spec.layer
    metadata = {
        "format": _FORMAT_NAME,
        "format_version": _FORMAT_VERSION,
        "model": model_location,
        "layer": default_layer,
        "model_hash": encoder.hash,
        "layers": layers,
        "treebank": treebank.name,
        "rank": spec.rank,
        "epochs": epochs,
        "seed": spec.seed,
        "test": list(map(vars, test_scores)),
        "dev": list(map(vars, dev_scores)),
    }
    training_fingerprints = sentences.compute_fingerprints(treebank, train_indices)
    _save_probes(output_directory, probes, training_fingerprints, metadata)
    seconds = time.perf_counter() - start_time
    return Fit(spec.out, spec.model, default_layer, test_scores, dev_scores, seconds)


def _require_usable_output(spec: ProbeSpec) -> None:
    if "://" in spec.out:
        raise TreeembedError("`out` must be a local directory")
    if (
        spec.model not in list_shipped_models()
        and expand_path(spec.model).absolute() == expand_path(spec.out).absolute()
    ):
        raise TreeembedError("`out` must differ from `model`, or it would be loaded as the model")
    outputs.require_output_directory(
        LocalStorage(spec.out), lambda: _read_metadata(spec.out) is not None
    )


def _resolve_model_location(model: str) -> str:
    """Return the absolute path if `model` is a directory, or else `model` itself."""
    path = expand_path(model)
    return str(path.absolute()) if path.is_dir() and model not in list_shipped_models() else model


def _save_probes(
    directory: Path,
    probes: Mapping[int, Probe],
    training_fingerprints: Int64Array,
    metadata: dict[str, Any],
) -> None:
    tensors = {
        f"{layer}/{name}": tensor.cpu().contiguous()
        for layer, probe in probes.items()
        for name, tensor in probe._asdict().items()
    }
    tensors[_TRAINING_FINGERPRINTS_KEY] = torch.from_numpy(training_fingerprints)
    # The weights file also contains the metadata, so the two cannot come from different runs.
    weights = safetensors.torch.save(tensors, {_FORMAT_NAME: json.dumps(metadata)})
    outputs.write_output(str(directory / _WEIGHTS_FILE), weights)
    outputs.write_output(str(directory / _METADATA_FILE), json.dumps(metadata, indent=1).encode())


def score_layers(
    treebank: Treebank,
    sentence_indices: Int64Array,
    probes: Mapping[int, Probe],
    activations: Mapping[int, LayerActivations],
) -> list[ProbeScore]:
    """Score the left-to-right chain baseline, then the probe of each layer."""
    batches = list(sentences.iter_batches(treebank, sentence_indices, _SCORING_BATCH_SIZE))

    def predict_distances(layer: int, word_indices: Int64Array) -> np.ndarray:
        points, _ = probes[layer].project_words(activations[layer], word_indices)
        return compute_squared_distances(points).cpu().numpy()

    def score_method(method: str, layer: int | None) -> ProbeScore:
        predictor = (
            metrics.predict_chain_distances if layer is None else partial(predict_distances, layer)
        )
        uuas, spearman = metrics.score_distances(treebank, batches, predictor)
        return ProbeScore(treebank.name, method, layer, len(sentence_indices), uuas, spearman)

    return [
        score_method("chain", None),
        *(score_method("input layer" if layer == 0 else "probe", layer) for layer in probes),
    ]


def _read_metadata(directory: str) -> dict[str, Any] | None:
    """Return the metadata in the weights file, or None if `directory` has no valid probe."""
    try:
        with (
            open_as_utf8_path(expand_path(directory) / _WEIGHTS_FILE) as path,
            safetensors.safe_open(path, "pt") as file,
        ):
            return dict(json.loads(file.metadata()[_FORMAT_NAME]))
    except (
        OSError,
        safetensors.SafetensorError,
        LookupError,
        TypeError,
        ValueError,
        RecursionError,
    ):
        return None


class FittedProbe:
    """The probes in `directory` and their encoder. `layer` and `model` default to saved values."""

    def __init__(
        self, directory: str, layer: int | None, model: str | None, progress: Progress
    ) -> None:
        metadata = _read_metadata(directory)
        if metadata is None or metadata["format_version"] > _FORMAT_VERSION:
            raise TreeembedError(
                f"{directory} is not a probe that this version can read; "
                "create one with `treeembed geometry fit`"
            )
        self._progress = progress
        self.layer = int(metadata["layer"] if layer is None else layer)
        if self.layer not in metadata["layers"]:
            available_layers = ", ".join(map(str, metadata["layers"]))
            raise TreeembedError(
                f"{directory} has no probe for `layer={layer}`; its layers are {available_layers}"
            )
        self.model = str(model or metadata["model"])
        self._encoder = encoders.load_word_encoder(self.model)
        if self._encoder.hash != metadata["model_hash"]:
            raise TreeembedError(
                f'the weights of "{self.model}" differ from those that {directory} was fitted to'
            )
        with open_as_utf8_path(expand_path(directory) / _WEIGHTS_FILE) as path:
            tensors = safetensors.torch.load_file(path, str(select_device()))
        self._training_fingerprints = tensors[_TRAINING_FINGERPRINTS_KEY].cpu().numpy()
        self.probes = {
            index: Probe(tensors[f"{index}/mean"], tensors[f"{index}/matrix"])
            for index in metadata["layers"]
        }

    def select_held_out(self, treebank: Treebank) -> Int64Array:
        """Return the indices of the test split, without the sentences used in training."""
        test_indices = sentences.select_test_split(treebank)
        fingerprints = sentences.compute_fingerprints(treebank, test_indices)
        held_out = test_indices[~np.isin(fingerprints, self._training_fingerprints)]
        if not len(held_out):
            raise TreeembedError(f"the probe was trained on every sentence of {treebank.name}")
        return held_out

    def load_activations(
        self, treebank: Treebank, sentence_indices: Int64Array, layers: Sequence[int]
    ) -> dict[int, LayerActivations]:
        return load_or_compute_activations(
            self._encoder, treebank, sentence_indices, layers, self._progress
        )

    def iter_projections(
        self, treebank: Treebank, sentence_indices: Int64Array
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the points and the predicted depths of each sentence's words."""
        activations = self.load_activations(treebank, sentence_indices, [self.layer])[self.layer]
        for index in sentence_indices:
            word_indices = np.arange(treebank.offsets[index], treebank.offsets[index + 1])
            points, depths = self.probes[self.layer].project_words(activations, word_indices)
            yield points.cpu().numpy(), depths.cpu().numpy()
