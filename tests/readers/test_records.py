import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import treeembed
from tests.samples import (
    convert_to_lists,
    format_jsonl,
    generate_python_module,
    parse_content,
    read_store_rows,
)
from treeembed.readers.chunks import ParseResult

FUNCTION = "def f(a):\n    return a + 1\n"
EXPECTED_TREES = convert_to_lists(parse_content(FUNCTION, "a.py").forest)


def encode_parquet(records):
    sink = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), sink)
    return sink.getvalue()


@pytest.mark.parametrize("column", ["code", "func", "content"])
def test_single_function_record_yields_function_tree(column):
    record = {"id": 7, "language": "Python", column: FUNCTION}
    text = format_jsonl(record)
    files = [
        (text, "a.jsonl"),
        (f"\ufeff\r\n{text.strip()}", "a.JSONL"),
        (encode_parquet([record]), "a.parquet"),
    ]
    for content, path in [*files, (gzip.compress(text.encode()), "a.jsonl.gz")]:
        actual = parse_content(content, path)
        assert (convert_to_lists(actual.forest), actual.tree_metadata[0].name, actual.rejects) == (
            EXPECTED_TREES,
            "7",
            [],
        )


def test_module_record_yields_one_tree_unless_unit_is_function():
    text = format_jsonl(*[{"id": "x", "language": "python", "code": generate_python_module(3)}] * 2)
    assert [labels[0] for _, labels in convert_to_lists(parse_content(text, "a.jsonl").forest)] == [
        "module"
    ] * 2
    actual = parse_content(text, "a.jsonl", unit="function")
    assert (
        convert_to_lists(actual.forest)
        == convert_to_lists(parse_content(generate_python_module(3), "a.py").forest) * 2
    )
    assert len({metadata[1:3] for metadata in actual.tree_metadata}) == 6


def test_parent_array_labels_default_to_side_of_parent():
    text = format_jsonl({"parents": [1, -1, 1], "labels": ["x", "y", "z"]}, {"parents": [1, -1, 1]})
    expected = [([-1, 0, 0], ["y", "x", "z"]), ([-1, 0, 0], ["root", "before", "after"])]
    assert convert_to_lists(parse_content(text, "a.jsonl").forest) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"parents": [-1, 2, 1]}', "cycle"),
        ('{"parents": [-1, 9]}', "out of range"),
        ('{"parents": [-1, null]}', "must be integers"),
        ('{"parents": [-1, [0]]}', "must be integers"),
        ('{"parents": "-1 0"}', "must be lists"),
        ('{"parents": [-1, 0], "labels": ["a"]}', "one label for each"),
        ('{"code": "x = 1"}', "no language"),
        ('{"code": 5, "language": "c"}', "not a string"),
        ('{"code": "def f(:", "language": "python"}', "syntax error"),
        ('{"code": "", "language": "python"}', "no code"),
        ('[{"parents": [-1]}]', "a JSON array"),
        ('{"other": 1}', "no code, func, content or parents"),
        ('{"parents": [-1', "not one JSON value"),
    ],
)
def test_reader_rejects_only_invalid_record(line, cause):
    valid = format_jsonl({"parents": [-1, 0]})
    actual = parse_content(f"{valid}{line}\n{valid}", "a.jsonl")
    assert [metadata.name for metadata in actual.tree_metadata] == ["a.jsonl:1", "a.jsonl:3"]
    assert [(reject.line, cause in reject.cause) for reject in actual.rejects] == [(2, True)]


def test_batched_parent_arrays_match_individual_parsing():
    valid = [
        {"parents": [1, -1, 1], "labels": ["é", "long", 7]},
        {"parents": [-1], "labels": ["a"]},
    ]
    invalid = {"parents": [-1, "x" * 1000], "labels": ["a", "b"]}
    records = [*valid, invalid, *valid, {"parents": [2, 2, -1]}, {"parents": ["-1", "0"]}, *valid]
    actual = parse_content(format_jsonl(*records), "a.jsonl")
    expected = ParseResult.concat(
        [parse_content(format_jsonl(record), "a.jsonl") for record in records]
    )
    assert [reject.line for reject in actual.rejects] == [3]
    assert convert_to_lists(actual.forest) == convert_to_lists(expected.forest)
    assert actual.spans.tolist() == expected.spans.tolist()
    text = actual.tree_metadata[0].text.encode()
    assert [text[start:end].decode() for start, end in actual.spans[:3]] == ["long", "é", "7"]


@pytest.mark.parametrize(
    ("text", "path"), [('{"parents": [-1], "labels": ["%s"]}', "a.jsonl"), ("(%s)", "a.mrg")]
)
def test_labels_are_normalized_to_nfc(text, path):
    assert parse_content(text % "e\u0301", path).forest.vocabulary == ("\u00e9",)


def test_reader_accepts_json_array_with_jsonl_extension():
    actual = parse_content('[\n {\n  "parents": [\n   -1\n  ]\n }\n]\n', "a.jsonl")
    assert ([tree.start_line for tree in actual.tree_metadata], actual.rejects) == ([2], [])


def test_reader_accepts_float_and_string_parent_indices():
    text = format_jsonl(*({"parents": parents} for parents in ([-1, 0], [-1.0, 0.0], ["-1", "0"])))
    assert (
        convert_to_lists(parse_content(text, "a.jsonl").forest)
        == [([-1, 0], ["root", "after"])] * 3
    )


def test_reader_reports_missing_columns():
    actual = parse_content(
        format_jsonl({"parents": [-1]}), "a.jsonl", columns={"id": "sha"}, carry=("stars",)
    )
    assert [reject.cause for reject in actual.rejects] == [
        f'no record has the column "{name}"' for name in ("sha", "stars")
    ]


def test_reader_accepts_leading_null_records_and_binary_code_column():
    records = [{"lang": "python", "content": None}] * 150 + [
        {"lang": "python", "content": FUNCTION.encode()}
    ]
    assert (
        convert_to_lists(parse_content(encode_parquet(records), "a.parquet").forest)
        == EXPECTED_TREES
    )


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_parsers")
def test_parser_crash_rejects_only_the_crashing_record(tmp_path, out, monkeypatch):
    crash_script = "import os, treeembed.readers.code as code\nparse = code.parse_snippet\n"
    crash_script += "code.parse_snippet = lambda *a: os._exit(9) if 'boom' in a[0] else parse(*a)"
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(crash_script)
    monkeypatch.syspath_prepend(tmp_path / "site")
    (tmp_path / "a.jsonl").write_text(
        format_jsonl(*({"code": code} for code in (FUNCTION, "boom", FUNCTION)))
    )
    store = treeembed.embed(tmp_path / "a.jsonl", out, language="python")
    assert (len(store), [reject.line for reject in store.rejected()]) == (2, [2])
    with pytest.raises(treeembed.TreeembedError, match="was read with --language python"):
        treeembed.embed(tmp_path / "a.jsonl", out)


def test_reader_rejects_corrupt_parquet():
    content = encode_parquet([{"parents": [-1, 0]}] * 50)
    for corrupt_content in (content[:-9], content[:4] + b"\xff" * 60 + content[64:]):
        assert (
            "invalid Parquet data" in parse_content(corrupt_content, "a.parquet").rejects[0].cause
        )


@pytest.mark.slow
def test_embed_maps_and_carries_columns_and_counts_skipped_records(tmp_path, out):
    bodies = {"C++": "int f() { return 1; }", "C#": "class A { int F() => 1; }", "Haskell": "f = 1"}
    records = [
        {"hexsha": language, "lang": language, "body": body, "stars": 3}
        for language, body in bodies.items()
    ]
    (tmp_path / "data/lang=all").mkdir(parents=True)
    (tmp_path / "data/lang=all/0.parquet").write_bytes(encode_parquet(records * 2))
    (tmp_path / "data/log.jsonl").write_text(format_jsonl({"event": "start"}))
    store = treeembed.embed(
        tmp_path / "data", out, columns={"id": "hexsha", "code": "body"}, carry=["stars"]
    )
    assert store.run.rejected == []
    assert store.run.skipped == {"records in haskell": 2, "data files without trees": 1}
    rows = read_store_rows(out)
    assert (
        sorted(zip(rows.name, rows.language, strict=True))
        == [("C#", "csharp")] * 2 + [("C++", "cpp")] * 2
    )
    assert rows.id.is_unique
    assert json.loads(rows.carried[0]) == {"stars": 3}
    assert store.search(bodies["C++"], 1, language="cpp")[0].match.carried == {"stars": 3}
