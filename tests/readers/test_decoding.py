"""Decoding of source files."""

import io
import random
import sys

import pytest

from tests.samples import convert_to_lists, parse_content
from treeembed.cli import handlers
from treeembed.common.errors import UnreadableFileError
from treeembed.readers.decoding import decode_source, read_source_text

TEMPLATE = "int add(int a) {\n    // %s\n    a += 1;\n    return a;\n}"


@pytest.mark.parametrize(
    ("encoding", "comment"),
    [
        # The last byte of each of these three comments is a backslash.
        ("shift_jis", "機能"),
        ("shift_jis", "合計を計算する機能"),
        ("gbk", "计算两个数的和并返回结果癨"),
        ("cp932", "①初期化する"),
        ("gbk", "获取用户信息"),
        ("euc_jp", "合計を計算する"),
        ("euc_kr", "두 수의 합을 계산한다"),
        ("big5", "計算兩個數字的總和"),
        ("cp1251", "Возвращает сумму"),
        ("latin-1", "café"),
        ("latin-1", "Überprüfung der Größe"),
        ("latin-1", "año, © 2004, 5 µs"),
        ("cp1252", "“quoted” 5 €"),
        ("utf-8-sig", "機能"),
        ("utf-16", "機能 é"),
        ("utf-8", "coding: latin-1 é"),
        ("utf-8", "╭─╮│╰─╯ \x1b[0m 🙂"),
    ],
)
def test_reader_stores_the_original_text_and_tree(encoding, comment):
    result = parse_content((TEMPLATE % comment).replace("\n", "\r\n").encode(encoding), "a.c")
    assert [tree.text for tree in result.tree_metadata] == [TEMPLATE % comment]
    expected = parse_content(TEMPLATE % "", "a.c")
    assert convert_to_lists(result.forest) == convert_to_lists(expected.forest)


@pytest.mark.parametrize(
    ("encoding", "comment"), [("shift_jis", "表"), ("shift_jis", "予約表"), ("gbk", "昞")]
)
def test_comment_too_short_for_detection_does_not_hide_next_statement(encoding, comment):
    result = parse_content((TEMPLATE % comment).encode(encoding), "a.c")
    expected = parse_content(TEMPLATE % "", "a.c")
    assert convert_to_lists(result.forest) == convert_to_lists(expected.forest)


def test_valid_utf8_is_never_misread():
    generator = random.Random(0)
    for _ in range(2000):
        limit = generator.choice([0x80, 0x100, 0x800, 0xD800])
        characters = (chr(generator.randrange(32, limit)) for _ in range(generator.randrange(9)))
        text = TEMPLATE % "".join(characters)
        assert decode_source(text.encode()) == text


def test_binary_data_is_rejected():
    (reject,) = parse_content(random.Random(0).randbytes(5000), "a.c").rejects
    assert "binary" in reject.cause


def test_limit_counts_characters_of_a_stream_with_short_reads():
    class UnbufferedStream(io.BytesIO):
        def read(self, size):
            return super().read(min(size, 7))

    assert read_source_text(UnbufferedStream(("能" * 20).encode()), 20) == "能" * 20
    for text in ("a" * 21, "a" * 200):
        with pytest.raises(UnreadableFileError, match="limit of 20 characters"):
            read_source_text(UnbufferedStream(text.encode()), 20)


def test_standard_input_is_decoded_like_a_file(monkeypatch):
    text = TEMPLATE % "合計を計算する機能"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode("shift_jis"))))
    assert handlers._resolve_query("-") == text + "\n"
