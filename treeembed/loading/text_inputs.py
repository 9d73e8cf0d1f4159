"""The `parse` command: the raw text files of any inputs, as CoNLL-U."""

from collections.abc import Iterator, Sequence
from typing import IO

from treeembed.common.errors import TreeembedError
from treeembed.common.skipped import report_skipped
from treeembed.readers import formats, text_files
from treeembed.readers.chunks import ReadOptions
from treeembed.readers.input_files import FileOpener, sort_for_reading
from treeembed.readers.listing import list_source
from treeembed.readers.sources import parse_sources, require_sources_exist


def parse_text_inputs(inputs: Sequence[str], parser: str) -> Iterator[str]:
    """Yield the sentences of all `.txt` files. Each file is a document, and prefixes its ids."""
    sources = parse_sources(inputs)
    require_sources_exist(sources)
    for source in sources:
        with (
            list_source(source, ReadOptions(), text_files.is_text_file) as listing,
            FileOpener() as opener,
        ):
            if not listing.files:
                raise TreeembedError(f"{source.argument} has no {text_files.SUFFIX} file")
            report_skipped(listing.skipped)
            for file in sort_for_reading(listing.files):
                name = file.path if file.is_named else f"{source.name}/{file.path}"
                with opener.open_file(file) as stream:
                    yield from parse_text_stream(stream, file.path, " ".join(name.split()), parser)


def parse_text_stream(stream: IO[bytes], path: str, document: str, parser: str) -> Iterator[str]:
    """Yield the sentences of one file, with a `newdoc` comment and `newpar` comments."""
    header = f"# newdoc id = {document}\n"
    id_prefix = f"# sent_id = {'_'.join(document.split())}:"
    previous_paragraph_line = 0
    for chunk in formats.split_into_chunks(stream, path, ReadOptions(parser=parser), is_named=True):
        if chunk.rejects:
            raise TreeembedError(f"{document}: {chunk.rejects[0].cause}")
        for sentence, _, _, paragraph_line in text_files.convert_to_conllu(chunk, parser):
            if paragraph_line != previous_paragraph_line:
                header += "# newpar\n"
            yield header + sentence.replace("# sent_id = ", id_prefix, 1)
            header, previous_paragraph_line = "", paragraph_line
