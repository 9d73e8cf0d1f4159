"""The registry of file formats, and dispatch to a reader by file extension."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from typing import IO

from treeembed.common.errors import NoTreesError, UnreadableFileError
from treeembed.common.formatting import UNSUPPORTED_TYPE_PREFIX
from treeembed.readers import brackets, code, components, conllu, notebooks, records, text_files
from treeembed.readers.chunks import Chunk, ParseFailure, ParseResult, ReadOptions, get_suffix
from treeembed.readers.compression import (
    BLOCK_BYTES,
    DecompressionError,
    open_decompressed,
    split_compression_suffix,
)
from treeembed.readers.generated import mark_generated_trees
from treeembed.readers.languages import LANGUAGES, LANGUAGES_BY_SUFFIX
from treeembed.readers.raw_text import get_parser_fingerprint

# Increment this on any change to the trees, names or chunks of a file, so that stores parse it
# again.
READER_VERSION = 3
_PARQUET_SIGNATURE = b"PAR1"
_MAX_SPOOLED_MEMORY_BYTES = 64 << 20
_EXTENSION = re.compile(
    r"(?<=.)(\.\w{1,12}(?=\.(gz|gzip|zst|zstd|bz2|xz|lz4|br|zip)$))?\.[\w+-]{1,12}$"
)
_STRING_LITERAL = re.compile(r"""(?<!\w)(['"])(?:\\.|(?!\1).)*\1""")


@dataclass(frozen=True)
class Format:
    """A reader. `grammars` names the native parsers that it may run, which bad input can crash."""

    split_into_chunks: Callable[[IO[bytes], str, ReadOptions], Iterator[Chunk]]
    parse_chunk: Callable[[Chunk, str, ReadOptions], ParseResult]
    grammars: tuple[str, ...] = ()


_ALL_GRAMMARS = tuple(sorted({language.module_name for language in LANGUAGES}))
# The order of the keys is hashed into reuse keys.
FORMATS = {
    **dict.fromkeys(
        (".conllu", ".conll", ".conllup", ".conllx", ".conll09", ".conll2009"),
        Format(conllu.split_into_chunks, conllu.parse_chunk),
    ),
    **dict.fromkeys(
        (".jsonl", ".ndjson"), Format(records.split_jsonl, records.parse_chunk, _ALL_GRAMMARS)
    ),
    ".json": Format(records.split_json, records.parse_chunk, _ALL_GRAMMARS),
    ".parquet": Format(records.split_parquet, records.parse_chunk, _ALL_GRAMMARS),
    **dict.fromkeys(
        (".mrg", ".ptb", ".penn", ".brackets", ".psd"),
        Format(brackets.split_into_chunks, brackets.parse_chunk),
    ),
    **{
        suffix: Format(code.split_into_chunks, code.parse_chunk, (language.module_name,))
        for suffix, language in LANGUAGES_BY_SUFFIX.items()
    },
    **dict.fromkeys(
        components.SUFFIXES,
        Format(components.split_into_chunks, components.parse_chunk, components.GRAMMARS),
    ),
    notebooks.SUFFIX: Format(notebooks.split_into_chunks, notebooks.parse_chunk, _ALL_GRAMMARS),
}
SOURCE_CODE_SUFFIXES = frozenset({*LANGUAGES_BY_SUFFIX, *components.SUFFIXES, notebooks.SUFFIX})

# Raw text is listed only if a parser is specified.
_READERS = FORMATS | {
    text_files.SUFFIX: Format(text_files.split_into_chunks, text_files.parse_chunk)
}
# Most files with these extensions have no trees: they are configuration or Photoshop images.
_AMBIGUOUS_SUFFIXES = (".json", ".psd")


def get_format(path: str) -> Format | None:
    return FORMATS.get(get_suffix(path))


def get_unsupported_reason(path: str) -> str:
    """Return the reason under which `path` is counted if no reader accepts it."""
    extension = _EXTENSION.search(path.rpartition("/")[2].lower())
    return UNSUPPORTED_TYPE_PREFIX + (extension[0] if extension else "(none)")


def is_conllu_file(path: str) -> bool:
    return get_format(path) == FORMATS[".conllu"]


def is_bracket_file(path: str) -> bool:
    reader = get_format(path)
    return reader is not None and reader.parse_chunk is brackets.parse_chunk


def redact_cause(path: str, cause: str) -> str:
    """Remove the input that a reject's `cause` quotes. Only the CoNLL-U reader quotes any."""
    is_quoting = is_conllu_file(path) or text_files.is_text_file(path)
    return _STRING_LITERAL.sub("'...'", cause) if is_quoting else cause


def is_oversized(path: str, size: int) -> bool:
    """Return True if a code file of `size` bytes exceeds the character limit in any encoding.

    Such a file does not need to be hashed.
    """
    return get_suffix(path) in LANGUAGES_BY_SUFFIX and size > 4 * code.MAX_FILE_CHARACTERS


def get_reader_fingerprint(suffix: str, options: ReadOptions) -> str:
    """Return a string that identifies all inputs of the reader, except the file's content.

    It is hashed into reuse keys, so any change makes existing stores parse their files again.
    """
    reader = _READERS[suffix]
    parts: list[object] = [READER_VERSION]
    if reader.grammars:
        parts += [_get_package_version(package) for package in ("tree_sitter", *reader.grammars)]
    if suffix in SOURCE_CODE_SUFFIXES:
        parts += [options.unit == "file", options.vendored]
    if reader.parse_chunk is records.parse_chunk:
        parts += [options.unit, options.language, sorted(options.columns.items()), options.carry]
    if reader.parse_chunk is brackets.parse_chunk:
        parts.append(brackets.WORD_LABEL)
    if reader.parse_chunk is text_files.parse_chunk and options.parser:
        parts.append(get_parser_fingerprint(options.parser))
    return repr(parts)


@cache
def _get_package_version(package: str) -> str:
    return version(package)


def split_into_chunks(
    stream: IO[bytes],
    path: str,
    options: ReadOptions,
    is_named: bool,
    max_expanded_bytes: int | None = None,
) -> Iterator[Chunk]:
    """Yield at least one chunk. Invalid content is reported as a reject in the last chunk.

    A data file without trees is rejected if the user specified it (`is_named`), and skipped if it
    was discovered in a directory. `max_expanded_bytes` overrides the limit on decompression.
    """
    suffix = get_suffix(path)
    is_unidentified = suffix in _AMBIGUOUS_SUFFIXES and not is_named
    try:
        with _open_content(stream, path, max_expanded_bytes) as content:
            chunks = _READERS[suffix].split_into_chunks(content, path, options)
            if suffix == text_files.SUFFIX and not is_named:
                # In a directory of texts, the sentences of a file are one document.
                chunks = (replace(chunk, names=[path]) for chunk in chunks)
            first_chunk = next(chunks, Chunk())
            if is_unidentified and suffix == ".psd" and is_empty(first_chunk):
                raise NoTreesError("has no bracketing")
            is_unidentified = False
            yield first_chunk
            yield from chunks
    except DecompressionError as error:
        yield Chunk(rejects=[ParseFailure(0, str(error))])
    except UnreadableFileError as error:
        if is_unidentified:
            yield Chunk(skipped={get_unsupported_reason(path): 1})
        elif isinstance(error, NoTreesError) and not is_named:
            yield Chunk(skipped={"data files without trees": 1})
        else:
            yield Chunk(rejects=[ParseFailure(0, str(error))])


@contextlib.contextmanager
def _open_content(
    stream: IO[bytes], path: str, max_expanded_bytes: int | None
) -> Iterator[IO[bytes]]:
    """Yield the decompressed content of `stream`. For Parquet, it is seekable."""
    codec = split_compression_suffix(path)[1]
    if get_suffix(path) != ".parquet":
        yield open_decompressed(stream, codec, max_expanded_bytes) if codec else stream
        return
    with contextlib.ExitStack() as stack:

        def copy_to_seekable_file(source: IO[bytes]) -> IO[bytes]:
            copy = stack.enter_context(tempfile.SpooledTemporaryFile(_MAX_SPOOLED_MEMORY_BYTES))
            shutil.copyfileobj(source, copy, BLOCK_BYTES)
            copy.seek(0)
            return copy

        if not stream.seekable():
            stream = copy_to_seekable_file(stream)
        # In `x.parquet.gzip`, the extension usually names the codec of the pages.
        if codec and stream.read(len(_PARQUET_SIGNATURE)) != _PARQUET_SIGNATURE:
            stream.seek(0)
            stream = copy_to_seekable_file(open_decompressed(stream, codec, max_expanded_bytes))
        yield stream


def is_empty(chunk: Chunk) -> bool:
    return not chunk.content and not chunk.records


def parse_chunk(chunk: Chunk, path: str, options: ReadOptions) -> ParseResult:
    suffix = get_suffix(path)
    is_parsed = not is_empty(chunk)
    result = _READERS[suffix].parse_chunk(chunk, path, options) if is_parsed else ParseResult()
    if suffix in SOURCE_CODE_SUFFIXES:
        mark_generated_trees(result, chunk.content, chunk.is_generated)
    result.rejects = sorted([*result.rejects, *chunk.rejects])
    return result
