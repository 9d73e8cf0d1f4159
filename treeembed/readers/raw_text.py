"""Dependency parsing of raw text into CoNLL-U, with a user-supplied spaCy or UDPipe model."""

import importlib
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

from treeembed.common.errors import TreeembedError
from treeembed.common.hashing import compute_checksum
from treeembed.common.urls import expand_path

_MAX_PARAGRAPH_CHARACTERS = 100_000
_SPACY_META_KEYS = ("lang", "name", "version", "performance")


class _TextParser(NamedTuple):
    parse_paragraphs: Callable[[Iterable[str]], Iterator[str]]
    fingerprint: str


def parse_text(texts: Iterable[str], parser: str) -> str:
    """Return `texts` as CoNLL-U. `parser` is `spacy:MODEL` or `udpipe:FILE`.

    A blank line or the end of a text ends a sentence. Other line breaks count as spaces.
    """
    blocks = (block.split() for text in texts for block in re.split(r"\n\s*\n", text))
    paragraphs = (" ".join(words) for words in blocks if words)
    parts = (part for paragraph in paragraphs for part in _split_long_paragraph(paragraph))
    return "".join(_load_parser(parser).parse_paragraphs(parts))


def _split_long_paragraph(paragraph: str) -> Iterator[str]:
    """Split a long `paragraph` after periods, because parser memory grows with its length."""
    start = 0
    while len(paragraph) - start > _MAX_PARAGRAPH_CHARACTERS:
        end = start + _MAX_PARAGRAPH_CHARACTERS
        end = paragraph.rfind(". ", start, end) + 2 if ". " in paragraph[start:end] else end
        yield paragraph[start:end]
        start = end
    yield paragraph[start:]


@cache
def get_parser_fingerprint(parser: str) -> str:
    """Return a string that changes with the parser's model. Raise if that cannot be loaded."""
    return _load_parser(parser).fingerprint


@lru_cache(maxsize=1)
def _load_parser(parser: str) -> _TextParser:
    backend, _, model = parser.partition(":")
    if backend not in _PARSER_BACKENDS or not model:
        raise TreeembedError(f'`parser` must be spacy:MODEL or udpipe:FILE, not "{parser}"')
    module_name, load_model = _PARSER_BACKENDS[backend]
    try:
        library = importlib.import_module(module_name)
    except ImportError:
        raise TreeembedError(f"this parser needs `pip install {module_name}`") from None
    return load_model(library, model)


def _load_spacy_parser(spacy: Any, model: str) -> _TextParser:
    try:
        pipeline = spacy.load(expand_path(model) if model.startswith("~") else model)
    except OSError:
        raise TreeembedError(
            f'spaCy has no model "{model}"; install it, or specify its directory'
        ) from None
    if not any("token.dep" in pipeline.get_pipe_meta(name).assigns for name in pipeline.pipe_names):
        raise TreeembedError(f'the spaCy model "{model}" has no parser')
    unused_components = ["ner"] if "ner" in pipeline.pipe_names else []

    def parse_paragraphs(paragraphs: Iterable[str]) -> Iterator[str]:
        for document in pipeline.pipe(paragraphs, disable=unused_components, batch_size=64):
            for sentence in document.sents:
                yield f"# text = {sentence.text}\n"
                for word in sentence:
                    head = 0 if word.head == word else word.head.i - sentence.start + 1
                    fields = [
                        word.i - sentence.start + 1,
                        word.text,
                        word.lemma_ or "_",
                        word.pos_ or "_",
                        word.tag_ or "_",
                        str(word.morph) or "_",
                    ]
                    misc = (
                        "_" if word.whitespace_ or word.i + 1 == len(document) else "SpaceAfter=No"
                    )
                    yield "\t".join(map(str, [*fields, head, word.dep_.lower(), "_", f"{misc}\n"]))
                yield "\n"

    return _TextParser(parse_paragraphs, repr([pipeline.meta.get(key) for key in _SPACY_META_KEYS]))


def _load_udpipe_parser(udpipe: Any, path: str) -> _TextParser:
    model = udpipe.Model.load(str(expand_path(path)))
    if model is None:
        raise TreeembedError(f"{path} is not a UDPipe 1 model")

    def parse_paragraphs(paragraphs: Iterable[str]) -> Iterator[str]:
        default = udpipe.Pipeline.DEFAULT
        error = udpipe.ProcessingError()
        pipeline = udpipe.Pipeline(model, "tokenize", default, default, "conllu")
        output = pipeline.process("\n\n".join(paragraphs), error)
        if error.occurred():
            raise TreeembedError(f"{path}: {error.message}")
        yield output

    return _TextParser(parse_paragraphs, compute_checksum(expand_path(path).read_bytes()))


_PARSER_BACKENDS = {
    "spacy": ("spacy", _load_spacy_parser),
    "udpipe": ("ufal.udpipe", _load_udpipe_parser),
}
