import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from treeembed import TreeembedError
from treeembed.probing.encoders import load_word_encoder

TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b"]
CONFIG_OPTIONS = {
    "vocab_size": len(TOKENS),
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
}
WEIGHT_KEY = "encoder.layer.0.output.dense.weight"


def save_checkpoint(model, directory):
    model.save_pretrained(directory)
    vocabulary = {token: index for index, token in enumerate(TOKENS)}
    transformers.BertTokenizer(vocabulary).save_pretrained(directory)
    return str(directory)


def build_bert():
    return transformers.BertModel(transformers.BertConfig(**CONFIG_OPTIONS))


def test_dpr_context_encoder_is_rejected(tmp_path):
    model = transformers.DPRContextEncoder(transformers.DPRConfig(**CONFIG_OPTIONS))
    with pytest.raises(TreeembedError, match=r"missing.*word_embeddings\.weight.* and \d+ more"):
        load_word_encoder(save_checkpoint(model, tmp_path))


@pytest.mark.parametrize(
    ("replacement", "problem"), [({}, "missing"), ({WEIGHT_KEY: torch.ones(3)}, "different shape")]
)
def test_error_names_the_unloaded_weight(tmp_path, replacement, problem):
    save_checkpoint(build_bert(), tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    del weights[WEIGHT_KEY]
    save_file(weights | replacement, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(TreeembedError, match=f"{problem}.*random: {WEIGHT_KEY};"):
        load_word_encoder(str(tmp_path))


def test_truncated_weights_are_rejected(tmp_path):
    save_checkpoint(build_bert(), tmp_path)
    weights_path = tmp_path / "model.safetensors"
    weights_path.write_bytes(weights_path.read_bytes()[:-100])
    with pytest.raises(TreeembedError, match="cannot load the model"):
        load_word_encoder(str(tmp_path))


def test_missing_tokenizer_is_rejected(tmp_path):
    build_bert().save_pretrained(tmp_path)
    with pytest.raises(TreeembedError, match="tokenizer"):
        load_word_encoder(str(tmp_path))


@pytest.mark.parametrize(
    "build_model",
    [
        lambda: transformers.BertForMaskedLM(transformers.BertConfig(**CONFIG_OPTIONS)),
        lambda: transformers.DPRQuestionEncoder(transformers.DPRConfig(**CONFIG_OPTIONS)),
        lambda: transformers.T5EncoderModel(
            transformers.T5Config(vocab_size=7, d_model=8, d_kv=4, d_ff=8, num_layers=1)
        ),
    ],
    ids=["no_pooler", "dpr_question_encoder", "no_decoder"],
)
def test_checkpoint_without_unused_parts_loads_deterministically(tmp_path, build_model):
    directory = save_checkpoint(build_model(), tmp_path)
    assert load_word_encoder(directory).hash == load_word_encoder(directory).hash
