import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import treeembed
from treeembed import TreeembedError

CODE = ["def f(a): return a + 1", "def g(): pass"]
PARENTS = [[-1, 0, 0], [1, -1, 1]]
STORE = Path(__file__).parent.parent / "store" / "format-1"
READERS = {
    "encode": lambda items: treeembed.encode(items, "python"),
    "read": lambda items: treeembed.read(items, "python"),
    "distance": lambda items: treeembed.distance(items, CODE, language="python"),
    "search": lambda items: treeembed.Store(STORE).search(items, language="python"),
    "parse": lambda items: treeembed.parse(items, "spacy:unused"),
}


@pytest.mark.parametrize("function_name", READERS)
@pytest.mark.parametrize(
    ("items", "message"),
    [
        (pd.DataFrame({"code": CODE}), "whole DataFrame; pass one column"),
        (pa.table({"code": CODE}), "whole Table; pass one column"),
        (pa.record_batch({"code": CODE}), "whole RecordBatch; pass one column"),
        ({"code": CODE}, "whole dict; pass one column"),
        (b"def f(): pass", "bytes; decode"),
        ([b"def f(): pass"], "bytes"),
        (set(CODE), "no order"),
        (None, "missing value"),
        ([CODE[0], None], "1.*missing value"),
        (pd.Series([CODE[0], np.nan]), "1.*missing value"),
        (pd.Series([CODE[0], None], dtype="string"), "1.*missing value"),
        (pa.array([CODE[0], None]), "1.*missing value"),
    ],
)
def test_invalid_items_raise(function_name, items, message):
    with pytest.raises(TreeembedError, match=message):
        READERS[function_name](items)


@pytest.mark.parametrize(
    "convert", [pd.Series, pa.array, lambda values: pa.chunked_array([values]), np.array, iter]
)
def test_columns_equal_lists(convert):
    for values, language in ((CODE, "python"), (PARENTS, None)):
        expected = treeembed.encode(values, language)
        np.testing.assert_array_equal(treeembed.encode(convert(values), language), expected)
        pairs = treeembed.distance(convert(values), values, language=language)
        assert [pair.distance for pair in pairs] == [0, 0]


def test_records_from_a_data_frame_equal_lists():
    records = [{"parents": parents, "labels": ["a", "b", "c"]} for parents in PARENTS]
    rows = pa.Table.from_pylist(records).to_pandas().to_dict("records")
    np.testing.assert_array_equal(treeembed.encode(rows), treeembed.encode(records))


@pytest.mark.parametrize("convert", [list, pd.Series, pa.array, iter])
def test_language_for_each_item(convert):
    items = [CODE[0], "func f(a int) int { return a }", PARENTS[0]]
    languages = ["python", "go", None]
    expected = np.concatenate(
        [treeembed.encode([item], name) for item, name in zip(items, languages, strict=True)]
    )
    np.testing.assert_allclose(treeembed.encode(items, convert(languages)), expected, atol=0.05)
    trees = treeembed.read(items, convert(languages)).trees
    assert [tree.language for tree in trees] == ["python", "go", "parents"]
    assert len(treeembed.distance(items, items, language=convert(languages))) == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: treeembed.encode(CODE, ["python"]), "language has length 1"),
        (lambda: treeembed.encode(CODE, 3), "language: expected a string"),
        (lambda: treeembed.encode(CODE, ["python", 3]), r"language\[1\]"),
        (lambda: treeembed.encode(CODE, "python", model=None), "model: expected"),
        (lambda: treeembed.encode({"parents": PARENTS}), "nested"),
        (lambda: treeembed.encode([{"code": CODE[0]}], "python"), 'needs the key "parents"'),
        (lambda: treeembed.encode(io.StringIO(CODE[0]), "python"), "open file"),
        (lambda: treeembed.encode(Path("a.py"), "python"), "treeembed.read"),
        (lambda: treeembed.read(CODE, "python", unit="class"), "`unit`: expected"),
        (lambda: treeembed.parse("text", None), "parser: expected"),
        (lambda: treeembed.parsers(None, ["a"]), "gold: expected"),
        (lambda: treeembed.parsers("a", [None]), r"systems\[0\]"),
        (lambda: treeembed.align("a", ["b"]), "system: expected"),
        (lambda: treeembed.run({"index": {}}), "job: expected"),
        (lambda: treeembed.run("job.yaml", address=6379), "address: expected"),
        (lambda: treeembed.submit("job.yaml", None), "address: expected"),
        (lambda: treeembed.geometry.score("probe", [None]), r"treebanks\[0\]"),
        (lambda: treeembed.geometry.export("probe", None), "treebank: expected"),
        (lambda: treeembed.geometry.plot("probe", "a", None), "out: expected"),
    ],
)
def test_invalid_argument_types_raise(call, message):
    with pytest.raises(TreeembedError, match=message):
        call()
