"""Hidden states for each word and layer, from a Hugging Face encoder or a treeembed model."""

import contextlib
import inspect
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
import xxhash
from safetensors import SafetensorError
from torch import Tensor

from treeembed.common.arrays import Int64Array, compute_offsets, concatenate_ranges
from treeembed.common.devices import select_device, select_dtype
from treeembed.common.errors import TreeembedError
from treeembed.common.urls import expand_path
from treeembed.loading.treebank import Treebank
from treeembed.models import shape_inputs
from treeembed.models.batching import pack_batch, split_by_token_budget
from treeembed.models.config import CONFIG_FILE, Model, list_shipped_models
from treeembed.models.inputs import compute_node_inputs
from treeembed.models.torch_embedder import load_encoder
from treeembed.probing.sentences import get_word_indices

_BATCH_TOKEN_BUDGET = {"cpu": 2048, "cuda": 1 << 15}
_MAX_SEQUENCE_TOKENS = 512
_MAX_LISTED_WEIGHTS = 5
_logger = logging.getLogger(__name__)


class WordEncoder(Protocol):
    """The layers have the indices 1 to `layer_count`. Layer 0 is the input to the first layer."""

    hash: str
    layer_count: int

    def iter_hidden_states(
        self, treebank: Treebank, sentence_indices: Int64Array, layers: Sequence[int]
    ) -> Iterator[tuple[Int64Array, Tensor]]:
        """Yield batches of word indices, with their states of shape (layer, word, dimension)."""


def load_word_encoder(name: str) -> WordEncoder:
    if name in list_shipped_models() or (expand_path(name) / CONFIG_FILE).is_file():
        _logger.warning(
            '"%s" takes the gold tree as its input, so the scores do not measure parsing', name
        )
        return _TreeEncoder(Model.load(name))
    return _LanguageModel(name)


class _TreeEncoder:
    def __init__(self, model: Model) -> None:
        self._encoder = load_encoder(model).to(select_device()).eval()
        self.hash = model.hash
        self.layer_count = model.config.architecture.layers

    @torch.inference_mode()
    def iter_hidden_states(
        self, treebank: Treebank, sentence_indices: Int64Array, layers: Sequence[int]
    ) -> Iterator[tuple[Int64Array, Tensor]]:
        architecture, device = self._encoder.architecture, select_device()
        for batch_indices in split_by_token_budget(
            treebank.forest.tree_sizes[sentence_indices], _BATCH_TOKEN_BUDGET[device.type]
        ):
            batch_sentences = sentence_indices[batch_indices]
            forest = treebank.forest.take(batch_sentences)
            word_counts = np.diff(treebank.offsets)[batch_sentences]
            batch = pack_batch(
                compute_node_inputs(forest, architecture), range(len(forest)), architecture, device
            )
            if architecture.uses_labels:
                row_by_node = np.arange(len(forest.parents))
            else:
                row_by_node = shape_inputs.compute_row_layout(forest, architecture)[1]
            # A synthetic root is not a word, and gets the position -1.
            positions = forest.positions - np.repeat(
                forest.tree_sizes - word_counts, forest.tree_sizes
            )
            is_word = positions >= 0
            word_indices = (
                np.repeat(treebank.offsets[batch_sentences], forest.tree_sizes) + positions
            )
            states = self._encoder.compute_layer_states(
                batch.tokens, batch.numeric_features, batch.blocks
            )
            slots = batch.slots[row_by_node[is_word]].long()
            yield word_indices[is_word], torch.stack([states[layer][slots] for layer in layers])


class _Window(NamedTuple):
    """The range of subwords that is the model's input, and the range whose states are used."""

    input_start: int
    input_end: int
    output_start: int
    output_end: int


class _LanguageModel:
    def __init__(self, name: str) -> None:
        self._tokenizer, model = _load_pretrained(name)
        digest = xxhash.xxh3_128(repr(sorted(self._tokenizer.get_vocab().items())).encode())
        for key, weights in model.state_dict().items():
            if not key.startswith("pooler."):  # It is unused, and often randomly initialized.
                digest.update(weights.contiguous().view(-1).view(torch.uint8).numpy().data)
        self._model = model.to(select_device(), select_dtype(select_device())).eval()
        self.hash = digest.hexdigest()
        self.layer_count = int(model.config.num_hidden_layers)
        encoding = self._tokenizer(["a"], is_split_into_words=True, return_special_tokens_mask=True)
        subword_positions = np.flatnonzero(np.equal(encoding["special_tokens_mask"], 0))
        self._prefix_ids = encoding["input_ids"][: subword_positions[0]]
        self._suffix_ids = encoding["input_ids"][subword_positions[-1] + 1 :]
        # RoBERTa's first two positions are reserved.
        position_count = getattr(model.config, "max_position_embeddings", 0) - 2
        max_length = min(self._tokenizer.model_max_length, _MAX_SEQUENCE_TOKENS)
        if position_count > 0:
            max_length = min(max_length, position_count)
        self._window_size = max_length - len(self._prefix_ids) - len(self._suffix_ids)

    def _tokenize_words(self, forms: Sequence[str]) -> list[list[int]]:
        """Tokenize each word separately, so that no subword spans words of a multiword token."""
        unique_forms = list(dict.fromkeys(forms))
        subword_ids = self._tokenizer(
            [[form] for form in unique_forms],
            is_split_into_words=True,
            add_special_tokens=False,
            verbose=False,
        )["input_ids"]
        unknown_ids = [self._tokenizer.unk_token_id or 0]
        ids_by_form = dict(zip(unique_forms, subword_ids, strict=True))
        return [ids_by_form[form] or unknown_ids for form in forms]

    def _iter_windows(self, start: int, end: int) -> Iterator[_Window]:
        """Cover a sentence. Windows overlap, so that each subword has context on both sides."""
        stride = max(1, self._window_size // 2) if end - start > self._window_size else end - start
        for output_start in range(start, end, stride):
            input_start = max(start, min(output_start - stride // 2, end - self._window_size))
            input_end = min(input_start + self._window_size, end)
            yield _Window(input_start, input_end, output_start, min(output_start + stride, end))

    @torch.inference_mode()
    def iter_hidden_states(
        self, treebank: Treebank, sentence_indices: Int64Array, layers: Sequence[int]
    ) -> Iterator[tuple[Int64Array, Tensor]]:
        device = select_device()
        word_counts = np.diff(treebank.offsets)[sentence_indices]
        word_indices = get_word_indices(treebank, sentence_indices)
        ids_by_word = self._tokenize_words([treebank.forms[index] for index in word_indices])
        subword_ids = np.concatenate(ids_by_word)
        subword_offsets = compute_offsets(list(map(len, ids_by_word)))
        word_offsets = compute_offsets(word_counts)
        sentence_offsets = subword_offsets[word_offsets]
        for batch_indices in split_by_token_budget(
            np.diff(sentence_offsets) + 2, _BATCH_TOKEN_BUDGET[device.type]
        ):
            windows = [
                window
                for index in batch_indices
                for window in self._iter_windows(*sentence_offsets[index : index + 2])
            ]
            words = concatenate_ranges(word_offsets[batch_indices], word_counts[batch_indices])
            subword_counts = torch.from_numpy(np.diff(subword_offsets)[words]).to(device)
            states = self._encode_windows(subword_ids, windows, layers)
            sums = states.new_zeros(len(layers), len(words), states.shape[2])
            sums.index_add_(1, torch.repeat_interleave(subword_counts), states)
            yield word_indices[words], sums / subword_counts[:, None]

    def _encode_windows(
        self, subword_ids: Int64Array, windows: list[_Window], layers: Sequence[int]
    ) -> Tensor:
        """Return the states of the windows' output ranges, of shape (layer, subword, dimension)."""
        sequences = [
            [*self._prefix_ids, *subword_ids[start:end], *self._suffix_ids]
            for start, end, _, _ in windows
        ]
        lengths = np.array(list(map(len, sequences)))
        input_ids = np.full((len(sequences), lengths.max()), self._tokenizer.pad_token_id or 0)
        attention_mask = np.arange(lengths.max()) < lengths[:, None]
        input_ids[attention_mask] = np.concatenate(sequences)
        hidden_states = self._model(
            input_ids=torch.from_numpy(input_ids).to(select_device()),
            attention_mask=torch.from_numpy(attention_mask).to(select_device()),
            output_hidden_states=True,
        ).hidden_states
        input_starts, _, output_starts, output_ends = np.array(windows).T
        row_starts = np.arange(len(sequences)) * lengths.max() + len(self._prefix_ids)
        outputs = concatenate_ranges(
            row_starts + output_starts - input_starts, output_ends - output_starts
        )
        states = [hidden_states[layer].flatten(0, 1)[outputs] for layer in layers]
        return torch.stack(states).float()


def _load_pretrained(name: str) -> tuple[Any, Any]:
    """Return the tokenizer and the encoder of a Hugging Face model."""
    try:
        import transformers
    except ImportError:
        raise TreeembedError(
            f'probing "{name}" needs the extra `geometry`: pip install transformers'
        ) from None
    name_or_path = str(expand_path(name))
    with _suppress_logging(transformers.logging):
        try:
            config = transformers.AutoConfig.from_pretrained(name_or_path, trust_remote_code=False)
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                name_or_path, add_prefix_space=True, trust_remote_code=False
            )
            # Weights of the wrong shape are reported in `loading_info`, and rejected below.
            model, loading_info = transformers.AutoModel.from_pretrained(
                name_or_path,
                use_safetensors=True,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                trust_remote_code=False,
            )
        except (OSError, ValueError, ImportError, RecursionError, SafetensorError) as error:
            raise TreeembedError(
                f'cannot load the model "{name}"; expected "search", "paper", or a Hugging Face '
                f"name or directory with safetensors weights ({str(error).strip().splitlines()[0]})"
            ) from None
    # A T5 encoder's config has is_encoder_decoder=False, but AutoModel still builds a decoder.
    has_decoder = config.is_encoder_decoder or {"encoder", "decoder"} <= set(dir(model))
    encoder = model.get_encoder() if has_decoder else model
    has_text_input = "input_ids" in inspect.signature(encoder.forward).parameters
    if not has_text_input or not hasattr(encoder.config, "num_hidden_layers"):
        raise TreeembedError(f'"{name}" is not a text encoder')
    _require_loaded_weights(name, model, encoder, loading_info)
    # Without tokenizer files, transformers builds a tokenizer that maps every word to one id.
    if set(tokenizer.get_vocab()) <= {*tokenizer.all_special_tokens, "\u2581"}:
        raise TreeembedError(f'the model "{name}" has no tokenizer vocabulary; add its files')
    return tokenizer, encoder


def _require_loaded_weights(
    name: str, model: torch.nn.Module, encoder: torch.nn.Module, loading_info: dict[str, Any]
) -> None:
    """Raise if transformers initialized a weight of `encoder` randomly. A pooler is never used."""
    used_tensor_ids = {
        id(tensor)
        for key, tensor in encoder.state_dict(keep_vars=True).items()
        if "pooler" not in key.split(".")
    }
    # A mismatch is a key in transformers 4, and a tuple of the key and two shapes in 5.
    mismatched_keys = {
        entry if isinstance(entry, str) else entry[0] for entry in loading_info["mismatched_keys"]
    }
    for problem, keys in (
        ("are missing from the checkpoint", set(loading_info["missing_keys"])),
        ("have a different shape in the checkpoint", mismatched_keys),
    ):
        random_keys = [
            key
            for key, tensor in model.state_dict(keep_vars=True).items()
            if key in keys and id(tensor) in used_tensor_ids
        ]
        if random_keys:
            listed_keys = ", ".join(random_keys[:_MAX_LISTED_WEIGHTS])
            if len(random_keys) > _MAX_LISTED_WEIGHTS:
                listed_keys += f" and {len(random_keys) - _MAX_LISTED_WEIGHTS} more"
            raise TreeembedError(
                f'cannot probe "{name}": weights of {type(model).__name__} {problem}, and would '
                f"be random: {listed_keys}; save the encoder so that AutoModel loads all of it"
            )


@contextlib.contextmanager
def _suppress_logging(transformers_logging: Any) -> Iterator[None]:
    """Hide progress bars and the warnings about a checkpoint's unused heads, which are expected."""
    with contextlib.ExitStack() as stack:
        stack.callback(transformers_logging.set_verbosity, transformers_logging.get_verbosity())
        if transformers_logging.is_progress_bar_enabled():
            stack.callback(transformers_logging.enable_progress_bar)
        transformers_logging.set_verbosity_error()
        transformers_logging.disable_progress_bar()
        yield
