"""The document of each tree: a treebank's document, a code file, or a record."""

import pyarrow as pa
import pyarrow.compute as pc

from treeembed.loading.stages import INLINE_SOURCE
from treeembed.readers import brackets, conllu, records
from treeembed.store.chunk_table import is_record_file

# A sent_id whose counter is marked as that of a sentence: `a10w-s96`, `wiki-1181.p.10.s.1`, or
# `1985.SAGA,300.37190` in the Penn historical corpora.
_MARKED_SENTENCE_ID = (
    r"^(?P<prefix>.+?)"
    r"(?:[-_.:#/](?:(?:p|head)[-_.]?\d+[-_.:]?)?(?:s|sent|u)[-_.]?\d+[A-Za-z]?|,\d*\.\d+)$"
)
_NUMBERED_SENTENCE_ID = r"^(?P<prefix>.+)[-_.:#/]\d+$"
_SPLIT_SUFFIX = r"(?i)(?:^|[^a-z])(?:train|dev|test)$"
_MIN_NUMBERED_PREFIXES = 6
_NO_NAME = pa.scalar(None, pa.string())


def get_document_names(rows: pa.Table, uses_sentence_ids: bool = True) -> pa.ChunkedArray:
    """Return each tree's `# newdoc` id, the prefix of its sent_id, its file or record, or null."""
    record_paths = [path for path in rows["path"].unique().to_pylist() if is_record_file(path)]
    is_record = pc.is_in(rows["path"], pa.array(record_paths, pa.string()))
    # The functions of one record have the line of that record.
    lines = pc.binary_join_element_wise(rows["path"], rows["start_line"].cast(pa.string()), ":")
    is_standalone = pc.or_(
        pc.equal(rows["path"], INLINE_SOURCE), pc.equal(rows["language"], records.LANGUAGE)
    )
    code_names = pc.if_else(is_standalone, _NO_NAME, pc.if_else(is_record, lines, rows["path"]))
    sentence_names = rows["document"]
    if uses_sentence_ids and sentence_names.null_count:
        sentence_names = pc.coalesce(sentence_names, *_extract_prefixes(rows["name"]))
    is_sentence = pc.is_in(rows["language"], pa.array([conllu.LANGUAGE, brackets.LANGUAGE]))
    return pc.if_else(is_sentence, sentence_names, code_names)


def has_document_prefixes(rows: pa.Table) -> bool:
    """Return True if the prefixes of the sent_ids in `rows` name documents.

    A single prefix names the corpus. A few prefixes of unmarked counters, as in `news_1` and
    `wiki_1`, name genres.
    """
    marked, numbered = (
        pc.count_distinct(names).as_py() for names in _extract_prefixes(rows["name"])
    )
    return marked > 1 or numbered >= _MIN_NUMBERED_PREFIXES


def _extract_prefixes(names: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    """Return the prefixes of the marked counters and of the others, unless they name a split."""
    marked, numbered = (
        pc.struct_field(pc.extract_regex(names, pattern), "prefix")
        for pattern in (_MARKED_SENTENCE_ID, _NUMBERED_SENTENCE_ID)
    )
    return [
        pc.if_else(pc.match_substring_regex(prefixes, _SPLIT_SUFFIX), _NO_NAME, prefixes)
        for prefixes in (marked, pc.if_else(marked.is_valid(), _NO_NAME, numbered))
    ]
