"""The default thresholds of `dedup`, and the rows of its decision table."""

import json

import pyarrow.parquet as pq
import pytest
import yaml

import treeembed
from tests.conftest import PROJECT
from tests.samples import format_function, format_jsonl, format_sentence, generate_statements
from treeembed import TreeembedError

UNRELATED_PAIRS = {
    "members": (
        "python",
        "def is_admin(user):\n    return user.roles.contains('admin')",
        "def wipe_disk(dev):\n    return dev.driver.erase('all')",
    ),
    "fields": ("java", "int getAge() { return age; }", "int getSize() { return size; }"),
    "fields named like the method": (
        "java",
        "int age() { return age; }",
        "int size() { return size; }",
    ),
    "overloads": ("java", "int a(int x) { return a(x, 0); }", "int b(int x) { return b(x, 0); }"),
    "initializers": (
        "java",
        "int f() { int a = age; return a; }",
        "int g() { int a = size; return a; }",
    ),
    "stubs": ("python", "def is_open(self): return True", "def can_seek(self): return True"),
    "throwing stubs": (
        "java",
        'void add() { throw new Error("This is not supported in this release"); }',
        'void clear() { throw new Error("This is not supported in this release"); }',
    ),
    "escapes": ("python", r"def f(a): a.write('usage\n')", r"def f(a): a.write('fatal\n')"),
    "operand order": ("python", "def f(a, b): return a - b", "def g(a, b): return b - a"),
    "large": (
        "python",
        format_function("f", generate_statements(0)),
        format_function("g", generate_statements(0)).replace("0_", ""),
    ),
}
RENAMED_PAIRS = {
    "python": ("def add(a, b): return a + b", "def plus(x, y):\n    # Sum.\n    return x + y"),
    "java": ("int f(int a) { int b = a; return b; }", "int g(int x) { int y = x; return y; }"),
    "go": ("func f(a int) int { return a * 2 }", "func g(n int) int { return n * 2 }"),
    "rust": ("fn f(a: F) { let mut b = a(1); b.go() }", "fn g(x: F) { let mut y = x(1); y.go() }"),
    "ruby": ("def f(a)\n a.map { |b| b.id }\nend", "def g(x)\n x.map { |y| y.id }\nend"),
    "c": ("int f(int n) { return n ? f(n - 1) : 0; }", "int g(int k) { return k ? g(k - 1) : 0; }"),
    "php": ("function f($a) { return $a->id; }", "function g($row) { return $row->id; }"),
}


@pytest.fixture
def deduplicate(tmp_path):
    """Deduplicate `text` as a file, or as a store built with `store_options`."""

    def deduplicate(text, file_name="a.jsonl", store_options=None, **options):
        source = tmp_path / file_name
        source.write_text(text)
        if store_options is not None:
            source = treeembed.embed(source, tmp_path / "store", **store_options)
        result = treeembed.clones(source, dedup=True, out=tmp_path / "decisions", **options)
        return result, pq.read_table(tmp_path / "decisions").to_pylist()

    return deduplicate


def build_records(language, *codes):
    return format_jsonl(*({"language": language, "code": code} for code in codes))


@pytest.mark.parametrize("case", UNRELATED_PAIRS)
def test_dedup_keeps_equal_structure_with_different_content(deduplicate, case):
    records = build_records(*UNRELATED_PAIRS[case])
    assert deduplicate(records)[0].dropped == 0
    assert deduplicate(records, min_overlap=0)[0].dropped == 1


@pytest.mark.parametrize("language", RENAMED_PAIRS)
def test_dedup_drops_small_renamed_copy(deduplicate, language):
    assert deduplicate(build_records(language, *RENAMED_PAIRS[language]))[0].dropped == 1


def test_dedup_drops_copy_with_one_added_statement(deduplicate):
    codes = (
        format_function("f", generate_statements(0, 12)),
        format_function("g", generate_statements(0, 13)),
    )
    assert deduplicate(build_records("python", *codes))[0].dropped == 1


@pytest.mark.parametrize("min_overlap", [None, 0])
def test_dedup_keeps_copy_in_another_language(deduplicate, min_overlap):
    code = "int f(int a) { return g(a) + 1; }"
    records = build_records("c", code) + build_records("cpp", code, code)
    _, rows = deduplicate(records, min_overlap=min_overlap)
    assert [row["keep"] for row in rows] == [True, True, False]


def test_example_job_keeps_unrelated_functions(deduplicate):
    options = yaml.safe_load((PROJECT / "jobs/embed-corpus.yaml").read_text())["steps"][1]["clones"]
    options = {key: options[key] for key in options.keys() - {"inputs", "dedup", "out"}}
    assert deduplicate(build_records(*UNRELATED_PAIRS["members"]), **options)[0].dropped == 0


def test_dedup_of_store_without_text_requires_zero_min_overlap(deduplicate):
    records = build_records(*UNRELATED_PAIRS["members"])
    with pytest.raises(TreeembedError, match="stores no text"):
        deduplicate(records, store_options={"text": False})
    assert deduplicate(records, store_options={"text": False}, min_overlap=0)[0].dropped == 1


def test_dedup_drops_only_sentences_with_matching_words(deduplicate):
    word_pairs = [("dogs", "bark"), ("cats", "nap"), ("dogs", "bark"), ("_", "_"), ("_", "_")]
    text = "".join(
        format_sentence((noun, 2, "nsubj"), (verb, 0, "root")) for noun, verb in word_pairs
    )
    result, rows = deduplicate(text, "a.conllu")
    assert [row["keep"] for row in rows] == [True, True, False, True, True]
    assert result.uncompared == {"the sentence has no words to compare": 2}


def test_dedup_compares_parent_arrays_as_labelled_trees(deduplicate):
    records = format_jsonl(
        *({"parents": [-1, 0], "labels": list(text)} for text in ("ab", "cd", "ab"))
    )
    assert [row["keep"] for row in deduplicate(records)[1]] == [True, True, False]


@pytest.mark.parametrize("unit", [None, "function"])
@pytest.mark.parametrize("is_store", [False, True])
def test_decisions_include_every_record_with_id_and_carried_columns(deduplicate, unit, is_store):
    records = {
        "r:1": ("python", "def f(a): return a.x"),
        "copy": ("python", "def g(b): return b.x"),
        "scoped": ("ruby", "class A::B\n def run(a)\n a.go\n end\nend"),
        "broken": ("python", "def h(a): return a +* 1"),
        "cobol": ("cobol", "fun f() = 1"),
        "script": ("python", "x = 1"),
        "no language": (None, "x"),
        "no code": ("python", None),
    }
    text = format_jsonl(
        *(
            {"id": record_id, "language": language, "code": code, "repo": f"repo of {record_id}"}
            for record_id, (language, code) in records.items()
        )
    )
    options = {"unit": unit, "carry": "repo"}
    result, rows = deduplicate(
        f"{text}{{not json\n", **({"store_options": options} if is_store else options)
    )
    rows_by_id = {row["record_id"]: row for row in rows}
    assert len(rows) == len({row["id"] for row in rows}) == result.trees + result.unchecked
    assert sorted(row["record_id"] for row in rows) == sorted([*records, "a.jsonl:9"])
    for record_id in records:
        assert json.loads(rows_by_id[record_id]["carried"]) == {"repo": f"repo of {record_id}"}
    assert [row["record_id"] for row in rows if not row["keep"]] == ["copy"]
    assert rows_by_id["cobol"]["reason"] == "unsupported language: cobol"
    assert "syntax error" in rows_by_id["broken"]["reason"]
    assert rows_by_id["script"]["reason"] == ("the record has no function" if unit else None)


def test_decisions_include_rejected_function_of_source_file(deduplicate):
    _, rows = deduplicate("def f(a): return a\n\ndef g(a): return (a + 1\n", "a.py")
    assert [(row["name"], row["keep"], row["record_id"], row["reason"]) for row in rows] == [
        ("f", True, None, None),
        ("g", True, None, "syntax error in g"),
    ]
