"""The output of parsers and language models. Each is generated once, and cached as a file."""

import gzip
import re
from itertools import cycle, islice

import treeembed
from experiments import data
from treeembed.storage.atomic import open_atomically

UDPIPE_PARSERS = ("UDPipe, weakest", "UDPipe, weak", "UDPipe, strong", "UDPipe, strongest")
PARSERS = (*UDPIPE_PARSERS, "spaCy")
# The Hugging Face id of each model.
LANGUAGE_MODELS = {
    "distilgpt2": "distilbert/distilgpt2",
    "gpt2": "openai-community/gpt2",
    "flan-t5-base": "google/flan-t5-base",
}
_TAGGER_OPTIONS = (
    "iterations=2;use_lemma=0;provide_lemma=0;use_xpostag=0;provide_xpostag=0;use_feats=0;"
    "provide_feats=0"
)
_PARSER_OPTIONS = "iterations=3;hidden_layer=100;embedding_feats=0"
_MIN_NEW_TOKENS = 24
_MAX_NEW_TOKENS = 56
_PROMPT_BATCH_SIZE = 64


def ensure_cached_file(settings, name, create_content):
    """Return the path of the cache file `name`. If it is missing, write `create_content()`."""
    path = settings.output_directory / "made" / re.sub(r"[^\w.]+", "-", name)
    if not path.exists():
        content = create_content()
        path.parent.mkdir(exist_ok=True)
        with open_atomically(path) as file:
            file.write(content)
    return path


def get_english_path(settings, split):
    return next((settings.treebank_directory / data.ENGLISH_TREEBANK).glob(f"*-{split}.conllu*"))


def train_udpipe(path, sentence_count):
    """Return a model with tokenizer, tagger and parser, trained on evenly spaced sentences."""
    from ufal import udpipe

    open_file = gzip.open if path.suffix == ".gz" else open
    with open_file(path, "rt", encoding="utf-8") as file:
        blocks = file.read().strip().split("\n\n")
    stride = max(1, len(blocks) // sentence_count)
    reader = udpipe.InputFormat.newConlluInputFormat()
    reader.setText("\n\n".join(blocks[::stride][:sentence_count]) + "\n\n")
    sentences = udpipe.Sentences()
    while reader.nextSentence(sentence := udpipe.Sentence()):
        sentences.append(sentence)
    tokenizer_options = f"epochs={min(12, max(1, sentence_count // 5))};dimension=16"
    return udpipe.Trainer.train(
        "morphodita_parsito",
        sentences,
        udpipe.Sentences(),
        tokenizer_options,
        _TAGGER_OPTIONS,
        _PARSER_OPTIONS,
    )


def _prepare_parser(settings, parser_name):
    """Return the parser argument of `treeembed.parse`, training a UDPipe model if necessary.

    Each of `UDPIPE_PARSERS` has four times as many training sentences as the previous one.
    """
    if parser_name == "spaCy":
        return f"spacy:{settings.spacy_model}"
    sentence_count = max(2, settings.size.parsed // 4 ** UDPIPE_PARSERS[::-1].index(parser_name))
    model_path = ensure_cached_file(
        settings,
        f"{parser_name}.udpipe",
        lambda: train_udpipe(get_english_path(settings, "train"), sentence_count),
    )
    return f"udpipe:{model_path}"


def reparse_english(settings, parser_name):
    """Parse the raw text of English-EWT's test split, and return the CoNLL-U file's path."""

    def create_content():
        texts = [tree.text for tree in treeembed.read(get_english_path(settings, "test")).trees]
        return treeembed.parse(texts, _prepare_parser(settings, parser_name)).encode()

    return ensure_cached_file(settings, f"{parser_name}.conllu", create_content)


def parse_generated_text(settings, model_name):
    """Parse a language model's answers with the strongest UDPipe, as in the paper.

    Returns the CoNLL-U file's path.
    """

    def create_content():
        text_path = ensure_cached_file(
            settings, f"{model_name}.txt", lambda: _generate_answers(settings, model_name).encode()
        )
        parser = _prepare_parser(settings, UDPIPE_PARSERS[-1])
        return treeembed.parse(text_path.read_text("utf-8"), parser).encode()

    return ensure_cached_file(settings, f"{model_name}.conllu", create_content)


def _select_questions(settings):
    """Return `settings.size.prompts` questions from English-EWT, repeated if necessary."""
    trees = treeembed.read(get_english_path(settings, "train")).trees
    questions = [tree.text for tree in trees if tree.text.endswith("?") and 5 <= tree.size <= 20]
    return sorted(islice(cycle(questions or ["Why?"]), settings.size.prompts), key=len)


def _generate_answers(settings, model_name):
    """Sample answers to the treebank's questions, and drop each line's incomplete last sentence."""
    import torch
    import transformers

    from treeembed.common.devices import select_device, select_dtype

    questions = _select_questions(settings)
    is_encoder_decoder = "t5" in model_name
    if is_encoder_decoder:
        model_class = transformers.AutoModelForSeq2SeqLM
        prompt_template = "Answer in several full sentences: {}"
    else:
        model_class = transformers.AutoModelForCausalLM
        prompt_template = "Question: {}\nAnswer:"
    model_id = LANGUAGE_MODELS[model_name]
    device = select_device()
    model = model_class.from_pretrained(model_id, dtype=select_dtype(device)).to(device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_id, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    torch.manual_seed(0)
    answers = []
    for start in range(0, len(questions), _PROMPT_BATCH_SIZE):
        prompts = list(map(prompt_template.format, questions[start : start + _PROMPT_BATCH_SIZE]))
        tokens = tokenizer(prompts, padding=True, return_tensors="pt").to(device)
        output_ids = model.generate(
            **tokens,
            min_new_tokens=_MIN_NEW_TOKENS,
            max_new_tokens=_MAX_NEW_TOKENS,
            do_sample=True,
            top_k=50,
            pad_token_id=tokenizer.pad_token_id,
        )
        if not is_encoder_decoder:
            output_ids = output_ids[:, tokens["input_ids"].shape[1] :]
        answers += tokenizer.batch_decode(output_ids, skip_special_tokens=True)
    lines = (re.sub(r"[^.!?]*$", "", line) for answer in answers for line in answer.splitlines())
    return "\n\n".join(re.sub(r"^\s*(Question|Answer|Q|A):", "", line) for line in lines if line)
