"""A disk cache of hidden states, with one file for each layer, so that an encoder runs once."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from treeembed.common.arrays import Int64Array
from treeembed.common.errors import TreeembedError
from treeembed.common.hashing import compute_checksum
from treeembed.common.progress import Progress
from treeembed.common.user_cache import create_cache_directory
from treeembed.loading.treebank import Treebank
from treeembed.probing.encoders import WordEncoder
from treeembed.probing.sentences import get_word_indices

_MAX_FLOAT16_MAGNITUDE = 65_000
_BYTES_PER_VALUE = 2
_DISK_SPACE_MARGIN = 1.05


class LayerActivations:
    """The memory-mapped hidden states of one layer, indexed by the treebank's word indices."""

    def __init__(self, path: Path, row_by_word: Int64Array) -> None:
        self._values = np.asarray(np.load(path, mmap_mode="r"))
        self._row_by_word = row_by_word

    def __getitem__(self, word_indices: Int64Array) -> np.ndarray:
        return self._values[self._row_by_word[word_indices]]


def load_or_compute_activations(
    encoder: WordEncoder,
    treebank: Treebank,
    sentence_indices: Int64Array,
    layers: Sequence[int],
    progress: Progress,
) -> dict[int, LayerActivations]:
    """Return the activations of `layers`, and run `encoder` only for those that are not cached."""
    word_indices = get_word_indices(treebank, sentence_indices)
    word_count = len(word_indices)
    row_by_word = np.full(len(treebank.forms), -1)
    row_by_word[word_indices] = np.arange(word_count)
    forms = [treebank.forms[index] for index in word_indices]
    content = repr([forms, treebank.forest.take(sentence_indices).compute_digests()])
    encoder_source = Path(__file__).with_name("encoders.py").read_bytes()
    directory = create_cache_directory(
        "activations", compute_checksum(f"{encoder.hash}{content}".encode() + encoder_source)
    )
    paths = {layer: directory / f"{layer}.npy" for layer in layers}
    missing_layers = [layer for layer in layers if not paths[layer].exists()]
    with (
        tempfile.TemporaryDirectory(dir=directory) as temporary_directory,
        progress.track_step("encoding", word_count, "words") as advance,
    ):
        temporary_paths = [Path(temporary_directory, str(layer)) for layer in missing_layers]
        arrays: list[np.memmap] = []
        batches = (
            encoder.iter_hidden_states(treebank, sentence_indices, missing_layers)
            if missing_layers
            else ()
        )
        for batch_words, states in batches:
            if not arrays:
                dimension = states.shape[2]
                arrays = [_allocate_array(path, word_count, dimension) for path in temporary_paths]
            clamped_states = states.clamp(-_MAX_FLOAT16_MAGNITUDE, _MAX_FLOAT16_MAGNITUDE)
            for array, values in zip(arrays, clamped_states.half().cpu().numpy(), strict=True):
                array[row_by_word[batch_words]] = values
            advance(len(batch_words))
        for layer, array, path in zip(missing_layers, arrays, temporary_paths, strict=True):
            array.flush()
            path.replace(paths[layer])
    return {layer: LayerActivations(path, row_by_word) for layer, path in paths.items()}


def _allocate_array(path: Path, word_count: int, dimension: int) -> np.memmap:
    """Preallocate the file, because a write to a memory map on a full disk kills the process."""
    byte_count = _BYTES_PER_VALUE * word_count * dimension
    if shutil.disk_usage(path.parent).free < _DISK_SPACE_MARGIN * byte_count:
        raise TreeembedError(
            f"not enough disk space in {path.parents[2]} for {byte_count / 1e9:.2f} GB per layer; "
            "set `layer`, or set XDG_CACHE_HOME to a directory on a larger disk"
        )
    array = np.lib.format.open_memmap(path, "w+", np.float16, (word_count, dimension))
    # macOS has no posix_fallocate.
    with contextlib.suppress(AttributeError), path.open("r+b") as file:
        os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
    return array
