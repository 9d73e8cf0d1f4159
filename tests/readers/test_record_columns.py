import io
import json

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from tests.samples import format_jsonl, parse_content
from treeembed.loading.scanning import ScanSettings
from treeembed.loading.stages import parse_text
from treeembed.readers.chunks import ReadOptions
from treeembed.store.chunk_table import explain_skipped_input

FUNCTION = "def f(a):\n    return a + 1\n"
URL = "https://github.com/o/r/blob/b746ac0/src/a.py#L3-L4"


def encode_table(table, **options):
    sink = io.BytesIO()
    pq.write_table(table, sink, **options)
    return sink.getvalue()


def list_names(content, path="a.parquet", **options):
    result = parse_content(content, path, **options)
    assert result.rejects == []
    return [tree.name for tree in result.tree_metadata]


def list_carried_values(content, path="a.parquet"):
    """Return the carried column `value`, as a parser that accepts only strict JSON reads it."""
    result = parse_content(content, path, carry=("value",))
    assert result.rejects == []
    return [
        json.loads(tree.carried, parse_constant=pytest.fail)["value"]
        for tree in result.tree_metadata
    ]


def test_hive_partitions_equal_those_that_arrow_reads(tmp_path):
    table = pa.table(
        {
            "content": [FUNCTION, "int f() { return 1; }", "class A { int F() => 1; }"],
            "language": ["py", "C++", "C#"],
            "repo": ["a/b c=é%41", None, "007"],
            "id": [3, -1, 20],
        }
    )
    pq.write_to_dataset(table, tmp_path, partition_cols=["language", "repo", "id"])
    actual = [
        tree
        for path in tmp_path.rglob("*.parquet")
        for tree in parse_content(
            path.read_bytes(), path.relative_to(tmp_path).as_posix(), carry=("repo", "id")
        ).tree_metadata
    ]
    dataset = pyarrow.dataset.dataset(tmp_path, partitioning="hive")
    expected = dataset.to_table(["repo", "id"]).to_pylist()
    assert {tree.name: json.loads(tree.carried) for tree in actual} == {
        str(row["id"]): row for row in expected
    }
    assert sorted(tree.language for tree in actual) == ["cpp", "csharp", "python"]


def test_file_column_overrides_partition():
    text = format_jsonl({"code": FUNCTION, "lang": "python"}, {"code": "func f() {}"})
    result = parse_content(text, "code=x/language=go/a.jsonl")
    assert [tree.language for tree in result.tree_metadata] == ["python", "go"]


@pytest.mark.parametrize("dtype", ["float64", "Int64"])
def test_integer_ids_with_nulls(dtype):
    frame = pd.DataFrame({"id": pd.Series([1, None, 30], dtype=dtype), "parents": [[-1]] * 3})
    assert list_names(frame.to_parquet()) == ["1", "a.parquet:2", "30"]
    text = frame.to_json(orient="records", lines=True)
    assert list_names(text, "a.jsonl") == ["1", "a.jsonl:2", "30"]


def test_nan_is_a_missing_value():
    text = format_jsonl({"id": np.nan, "language": np.nan, "parents": np.nan, "code": FUNCTION})
    assert list_names(text, "a.jsonl", language="py") == ["a.jsonl:1"]


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(1000, 400, -2, name="id"),
        pd.RangeIndex(300, name="key"),
        pd.Index([value**2 for value in range(300)], name="id"),
        pd.Index([value**2 for value in range(300)], name="key"),
        pd.Index([f"k{value}" for value in range(300)]),
    ],
)
def test_pandas_index_is_the_id(index):
    content = pd.DataFrame({"parents": [[-1]] * 300}, index).to_parquet(row_group_size=70)
    expected = list(map(str, index))
    assert list_names(content) == expected
    if index.name:
        assert list_names(content, columns={"id": index.name}, carry=(index.name,)) == expected


def test_row_numbers_and_stale_pandas_metadata_are_not_ids():
    frame = pd.DataFrame({"parents": [[-1]] * 4})
    sliced_table = pa.Table.from_pandas(frame.rename_axis("id")).slice(1)
    for content in (
        frame[:3].to_parquet(),
        frame.iloc[[3, 0, 1]].to_parquet(),
        encode_table(sliced_table),
    ):
        assert list_names(content) == ["a.parquet:1", "a.parquet:2", "a.parquet:3"]


def test_carried_floats_are_strict_json():
    values = [[1.5], [np.nan], [np.inf, -np.inf]]
    records = [{"parents": [-1], "value": {"x": value}} for value in values]
    expected = [{"x": [1.5]}, {"x": [None]}, {"x": ["Infinity", "-Infinity"]}]
    assert list_carried_values(encode_table(pa.Table.from_pylist(records))) == expected
    assert list_carried_values(format_jsonl(*records), "a.jsonl") == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("TIMESTAMP '2020-01-02 03:04:05'", "2020-01-02 03:04:05"),
        ("TIMESTAMP 'infinity'", "infinity"),
        ("TIMESTAMPTZ '-infinity'", "-infinity"),
        ("TIMESTAMP_NS 'infinity'", "infinity"),
        ("DATE '-infinity'", "-infinity"),
        ("DATE '12000-01-02'", "12000-01-02"),
        ("TIMESTAMP '12000-01-02 03:04:05'", "12000-01-02 03:04:05.000000"),
        ("{'at': [TIMESTAMP 'infinity', NULL], 'n': 1}", {"at": ["infinity", None], "n": 1}),
        ("MAP {'at': DATE 'infinity'}", [["at", "infinity"]]),
        ("'abc'::BLOB", "abc"),
        ("'\\xFF'::BLOB", "ff"),
    ],
)
def test_carried_values_that_duckdb_writes(tmp_path, expression, expected):
    path = tmp_path / "a.parquet"
    with duckdb.connect() as connection:
        connection.execute(f"COPY (SELECT [-1] AS parents, {expression} AS value) TO '{path}'")
    assert list_carried_values(path.read_bytes()) == [expected]


def test_int96_timestamp_does_not_overflow():
    table = pa.table({"parents": [[-1]], "value": np.array(["9999-12-31"], "datetime64[us]")})
    content = encode_table(table, use_deprecated_int96_timestamps=True)
    assert list_carried_values(content) == ["9999-12-31 00:00:00"]


def test_invalid_utf8_loses_no_record():
    texts = pa.array([b"def f(): return '\xe9'", FUNCTION.encode()]).view(pa.string())
    assert len(list_names(encode_table(pa.table({"code": texts})), language="python")) == 2


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"code": FUNCTION, "repo": "o/r", "path": "a.py", "func_name": "f", "url": URL}, URL),
        ({"func_code_string": FUNCTION, "repository_name": "o/r", "func_code_url": URL}, URL),
        (
            {"content": FUNCTION, "max_stars_repo_name": "o/r", "max_stars_repo_path": "s/a.py"},
            "o/r/s/a.py",
        ),
        ({"content": FUNCTION, "repository_name": "o/r", "path": "s/a.py"}, "o/r/s/a.py"),
        ({"content": FUNCTION, "repo_name": "o/r", "path": "/s/a.py"}, "o/r/s/a.py"),
        ({"content": FUNCTION, "repo_name": "o/r", "path": "/s/a.py", "id": 0}, "0"),
    ],
    ids=["codesearchnet", "codesearchnet-hub", "stack", "stack-smol", "stack-v2", "own-id"],
)
def test_dataset_columns(record, expected):
    record = record | {"lang": "Python"}
    assert list_names(format_jsonl(record), "a.jsonl") == [expected]
    assert list_names(encode_table(pa.Table.from_pylist([record]))) == [expected]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"blob_id": ["1f"], "language": ["Python"]}, "download the files"),
        ({"body": [FUNCTION], "stars": [1]}, "its columns are body, stars"),
    ],
)
def test_file_without_tree_column_has_cause(columns, message):
    table = pa.table(columns)
    files = [(encode_table(table), "a.parquet"), (format_jsonl(*table.to_pylist()), "a.jsonl")]
    for content, path in files:
        (reject,) = parse_content(content, path).rejects
        assert message in reject.cause


@pytest.mark.parametrize(
    ("language", "message"),
    [
        ("Haskell", "(records in haskell: 2); the supported languages are python"),
        ("Python", "(records without a function: 2); omit `unit`"),
    ],
)
def test_skipped_records_are_explained(language, message):
    text = format_jsonl(*[{"lang": language, "content": "x = 1"}] * 2)
    settings = ScanSettings(ReadOptions("function"), keeps_text=True, is_isolated=False)
    entries = parse_text(text, "a.jsonl", settings).report.entries
    assert message in explain_skipped_input(entries)["-"]
