"""The documentation's Markdown pages, and extraction of their fenced blocks."""

import re
from typing import NamedTuple

from tests.conftest import PROJECT

PAGES = [*sorted(PROJECT.glob("*.md")), *sorted(PROJECT.glob("docs/**/*.md"))]
FENCED_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    text: str
    location: str


def get_page_name(page):
    return page.relative_to(PROJECT).as_posix()


def extract_blocks(page):
    """Return the fenced blocks of `page`, and fail if any fence is not part of one."""
    markdown = page.read_text()
    assert not re.search(r"^\s*(```|~~~)", FENCED_BLOCK.sub("", markdown), re.MULTILINE), page
    blocks = []
    for match in FENCED_BLOCK.finditer(markdown):
        indentation, language, text = match.groups()
        line_number = markdown.count("\n", 0, match.start()) + 1
        text = re.sub(f"^{indentation}", "", text, flags=re.MULTILINE)
        blocks.append(Block(language, text, f"{get_page_name(page)}:{line_number}"))
    return blocks
