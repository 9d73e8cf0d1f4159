import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import treeembed
from tests.samples import format_jsonl, generate_python_module, read_store_rows

FUNCTION = "def f(a):\n    return a + 1\n"


def test_partition_above_the_source_is_a_column(tmp_path, out):
    pq.write_to_dataset(
        pa.table({"content": [FUNCTION], "language": ["py"], "split": ["test"]}),
        tmp_path / "data",
        partition_cols=["language", "split"],
    )
    (path,) = (tmp_path / "data").rglob("*.parquet")
    for source in (path, path.parent):
        assert [tree.language for tree in treeembed.read(source).trees] == ["python"]
    treeembed.embed({"data": path.parent}, out, carry=["split"])
    moved_directory = path.parent.rename(path.parent.with_name("split=train"))
    treeembed.embed({"data": moved_directory}, out, carry=["split"])
    assert list(read_store_rows(out).carried) == ['{"split": "train"}']


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"lang": "Haskell", "content": "f = 1"}, "records in haskell"),
        ({"lang": "Python", "content": "x = 1"}, "records without a function: 1"),
        ({"body": FUNCTION}, "needs a code, func, content or parents column"),
    ],
)
def test_error_explains_skipped_records(tmp_path, out, record, message):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.jsonl").write_text(format_jsonl(record))
    with pytest.raises(treeembed.TreeembedError, match=message):
        treeembed.embed(tmp_path / "data", out, unit="function")
    with pytest.raises(treeembed.TreeembedError, match=message):
        treeembed.read(tmp_path / "data", unit="function")


@pytest.mark.slow
def test_dedup_decides_each_record_of_a_one_line_array(tmp_path):
    function = generate_python_module(1)
    texts = {"a:1": function, "b:2": function, "c": "x = 1", "d": "y = 2"}
    records = [{"id": name, "lang": "py", "code": text} for name, text in texts.items()]
    (tmp_path / "a.json").write_text(json.dumps(records))
    treeembed.clones(
        tmp_path / "a.json", dedup=True, out=tmp_path / "decisions", unit="function", min_nodes=1
    )
    decisions = pq.read_table(tmp_path / "decisions").to_pydict()
    actual = dict(zip(decisions["record_id"], decisions["keep"], strict=True))
    assert actual == {"a:1": True, "b:2": False, "c": True, "d": True}
