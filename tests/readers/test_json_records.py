import gzip
import io
import json
import tracemalloc

import pyarrow as pa
import pytest

from tests.samples import convert_to_lists, format_jsonl, parse_content
from treeembed.common.errors import NoTreesError, UnreadableFileError
from treeembed.readers import json_rows, records
from treeembed.readers.chunks import ParseResult, ReadOptions

RECORDS = [
    {"language": "python", "code": f'def f{index}(a):\n    return "]}}, \\"é" + a * {index}\n'}
    for index in range(5)
]


def parse_json(text, **options):
    options = ReadOptions(**options)
    content = text.encode() if isinstance(text, str) else text
    chunks = list(records.split_json(io.BytesIO(content), "a.json", options))
    result = ParseResult.concat([records.parse_chunk(chunk, "a.json", options) for chunk in chunks])
    result.rejects += [reject for chunk in chunks for reject in chunk.rejects]
    return result


@pytest.mark.parametrize("read_size", [1, 7, 1 << 18])
@pytest.mark.parametrize(
    ("text", "expected_lines"),
    [
        (json.dumps(RECORDS), [(line, line) for line in range(1, 6)]),
        (format_jsonl(*RECORDS), [(line, line) for line in range(1, 6)]),
        (json.dumps(RECORDS, indent=2), [(line, line + 3) for line in range(2, 22, 4)]),
        (
            "\ufeff\r\n" + json.dumps(RECORDS, indent=2).replace("\n", "\r\n"),
            [(line, line + 3) for line in range(3, 23, 4)],
        ),
        (
            "[" + ", ".join(json.dumps(record, indent=1) for record in RECORDS) + "]",
            [(1, 3), (4, 6), (7, 9), (10, 12), (13, 16)],
        ),
    ],
    ids=["one-line", "json-lines", "indented", "bom-crlf", "shared-lines"],
)
def test_json_yields_same_trees_as_jsonl(monkeypatch, read_size, text, expected_lines):
    monkeypatch.setattr(json_rows, "_READ_CHARACTERS", read_size)
    actual = parse_json(text)
    expected = parse_content(format_jsonl(*RECORDS), "a.jsonl")
    assert (convert_to_lists(actual.forest), actual.rejects) == (
        convert_to_lists(expected.forest),
        [],
    )
    assert [(tree.start_line, tree.end_line) for tree in actual.tree_metadata] == expected_lines


@pytest.mark.parametrize("read_size", [1, 1 << 18])
@pytest.mark.parametrize(
    "element",
    ['{"parents": [-1,]}', "{'parents': [-1]}", "12345", "null", "oops", "}", '{"a": 1 "b": "]"}'],
)
def test_invalid_element_loses_no_other_record(monkeypatch, read_size, element):
    monkeypatch.setattr(json_rows, "_READ_CHARACTERS", read_size)
    actual = parse_json(f'[{{"parents": [-1]}},\n{element},\n{{"parents": [-1, 0]}}]')
    assert [tree.start_line for tree in actual.tree_metadata] == [1, 3]
    assert [reject.line for reject in actual.rejects] == [2]


@pytest.mark.parametrize("tail", ["", '{"parents": [-1, '])
def test_truncated_array_keeps_complete_records(tail):
    actual = parse_json(f'[{{"parents": [-1]}},\n{tail}')
    assert (len(actual.forest), actual.rejects[0].line) == (1, 2)


@pytest.mark.parametrize("language", [None, "python"])
@pytest.mark.parametrize(
    "content",
    [
        "",
        "[]",
        "[1, 2]",
        '// comment\n{\n"code": "f()"}',
        json.dumps({"name": "app", "content": "f()", "language": "python"}, indent=2),
        '{"name": "app", "scripts": {"code": "f()"}}',
        '{"code": 404, "message": "not found"}',
        '[{"code": "US", "name": "United States"}]',
        '[{"code": "go", "language": "Go"}]',
        '[{"content": "Hello (world)", "lang": "en"}]',
        '[{"sha": "1f", "parents": [{"sha": "2e"}]}]',
        '[{"id": 3, "parents": [1, 2]}]',
        '[{"code": oops',
        '[{"code": "US"}]'.encode("utf-16"),
    ],
)
def test_other_json_has_no_trees(content, language):
    with pytest.raises(NoTreesError):
        parse_json(content, language=language)


def test_comments_between_elements_are_ignored():
    actual = parse_json('// a\n[\n# b\n{"parents": [-1]}, // c {\n{"parents": [-1]},\n]\n// d')
    assert ([tree.start_line for tree in actual.tree_metadata], actual.rejects) == ([4, 5], [])


def test_corpus_may_start_with_unsupported_languages():
    text = json.dumps([{"lang": "Haskell", "content": "f = 1"}] * 300 + RECORDS)
    assert len(parse_json(text).forest) == len(RECORDS)
    with pytest.raises(NoTreesError, match="300 records in haskell"):
        parse_json(json.dumps([{"lang": "Haskell", "content": "f = 1"}] * 300))


def test_array_is_streamed_in_bounded_memory():
    content = json.dumps([{"parents": [-1], "padding": "x" * 20_000}] * 1000).encode()
    stream = pa.CompressedInputStream(pa.BufferReader(gzip.compress(content, 1)), "gzip")
    tracemalloc.start()
    chunks = records.split_json(stream, "a.json.gz", ReadOptions())
    record_count = sum(len(chunk.records) for chunk in chunks)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert record_count == 1000
    assert peak_bytes < len(content) / 3


def test_element_over_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(json_rows, "MAX_LINE_CHARACTERS", 100)
    with pytest.raises(UnreadableFileError, match="over 100 characters"):
        parse_json(json.dumps([{"parents": [-1]}] * 2 + [{"parents": [-1] + [0] * 100}]))
