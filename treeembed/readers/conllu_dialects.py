"""Variants of CoNLL-U: other column layouts, and the white space tokens that spaCy emits."""

import re

from treeembed.common.errors import UnreadableFileError

_CONLLU_COLUMNS = "ID FORM LEMMA UPOS XPOS FEATS HEAD DEPREL DEPS MISC"
# CoNLL-2009 has a gold and a predicted column for each annotation. Its tags are not universal.
_CONLL_2009_GOLD_COLUMNS = "ID FORM LEMMA PLEMMA POS PPOS FEATS PFEAT HEAD PHEAD DEPREL PDEPREL"
_CONLL_2009_PREDICTED_COLUMNS = (
    "ID FORM GLEMMA LEMMA POS PPOS GFEAT FEATS GHEAD HEAD GDEPREL DEPREL"
)
_DECLARED_COLUMNS = re.compile(r"\s*#\s*global\.columns\s*=(.*)")
_FIRST_WORD_LINE = re.compile(r"^\d+\t.*", re.MULTILINE)
# The form is white space, and so is the lemma unless it is `_`. Both may contain tabs and line
# feeds. The fields from UPOS on are intact.
_WHITE_SPACE_TOKEN = re.compile(
    r"^(\d+)\t(\s+?(?:\t_)?)(\t\S+(?:\t[^\t\n]+){2}\t\d+(?:\t[^\t\n]+){3})$", re.MULTILINE
)
_MULTILINE_TEXT_COMMENT = re.compile(
    r"^# text = (.*(?:\n(?!#|\d+[\t-]).*){1,50})(?=\n1\t)", re.MULTILINE
)


def detect_columns(text: str) -> tuple[str, ...]:
    """Return the column names of the file that starts with `text`."""
    if declaration := _DECLARED_COLUMNS.match(text):
        columns = tuple(declaration[1].split())
        if not {"ID", "HEAD"} <= set(columns):
            raise UnreadableFileError("its global.columns lack ID or HEAD, so it contains no trees")
        return columns
    word_line = _FIRST_WORD_LINE.search(text)
    fields = word_line[0].split("\t") if word_line else []
    for names in (_CONLLU_COLUMNS, _CONLL_2009_GOLD_COLUMNS, _CONLL_2009_PREDICTED_COLUMNS):
        columns = tuple(names.split())
        if len(fields) >= len(columns) and fields[columns.index("HEAD")].strip().isdecimal():
            return columns
    return tuple(_CONLLU_COLUMNS.split())


def repair_white_space_tokens(text: str) -> str:
    """Put each white space token, and each `# text` comment that contains one, on one line.

    The token's form becomes a space. An empty comment replaces each removed line, so that later
    lines keep their numbers.
    """

    def repair_token(match: re.Match[str]) -> str:
        return f"{match[1]}\t \t_{match[3]}" + "\n#" * match[2].count("\n")

    def repair_comment(match: re.Match[str]) -> str:
        return "# text = " + match[1].replace("\n", " ") + "\n#" * match[1].count("\n")

    return _MULTILINE_TEXT_COMMENT.sub(repair_comment, _WHITE_SPACE_TOKEN.sub(repair_token, text))
