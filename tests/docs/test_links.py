"""Every relative link in the documentation resolves to a file, and to a heading if it has one."""

import re

import pytest

from tests.docs.markdown import FENCED_BLOCK, PAGES, get_page_name


def read_prose(page):
    return FENCED_BLOCK.sub("", page.read_text())


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_resolvable(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\(([^)\s]+)\)", read_prose(page))
    assert [link for link in links if "://" not in link and not is_resolvable(link, page)] == []
