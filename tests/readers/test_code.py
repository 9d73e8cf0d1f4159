import ast
import sysconfig
from pathlib import Path

import pytest

from tests.samples import convert_to_lists, generate_python_module, parse_content
from treeembed.common.errors import ParserAbortedError, UnreadableFileError
from treeembed.readers import code, languages, syntax

# Each file defines `add` and then `sub` in a scope, with each body on separate lines.
SAMPLE_FILES = {
    "a.py": "class Box:\n    def add(a, b):\n        return a + b\n\n    @cached\n    def sub(a, b):\n        return a - b\n",
    "a.java": "abstract class Box {\n  abstract int none();\n  int add(int a, int b) {\n    return a + b;\n  }\n  @Override\n  int sub(int a, int b) {\n    return a - b;\n  }\n}\n",
    "a.c": "int none(void);\nint add(int a, int b) {\n  return a + b;\n}\nstatic int *\nsub(int a, int b)\n{\n  return a - b;\n}\n",
    "a.cpp": "struct Box {\n  Box() = default;\n  int add(int a, int b) {\n    return a + b;\n  }\n};\nint &Box::sub(int a, int b) {\n  return a - b;\n}\n",
    "a.go": "package p\nfunc (x *Box) add(a, b int) int {\n\treturn a + b\n}\nfunc (x Box) sub(a, b int) int {\n\treturn a - b\n}\n",
    "a.rs": "impl Box {\n    fn add(a: i32, b: i32) -> i32 {\n        a + b\n    }\n    fn sub(a: i32, b: i32) -> i32 {\n        a - b\n    }\n}\n",
    "a.js": "class Box {\n  add(a, b) {\n    return a + b;\n  }\n  sub = (a, b) => {\n    return a - b;\n  }\n}\n[1].map(x => x);\n",
    "a.ts": "class Box {\n  add(a: number, b: number): number {\n    return a + b;\n  }\n  sub = (a: number, b: number) => {\n    return a - b;\n  }\n}\n",
    "a.tsx": "class Box {\n  add(a: number, b: number) {\n    return <p>{a + b}</p>;\n  }\n  sub(a, b) {\n    return a - b;\n  }\n}\n",
    "a.cs": "class Box {\n  int add(int a, int b)\n  {\n    return a + b;\n  }\n  [Pure]\n  int sub(int a, int b) => a - b;\n  int Size { get; }\n}\n",
    "a.rb": "class Box\n  def add(a, b)\n    a + b\n  end\n\n  def self.sub(a, b)\n    a - b\n  end\nend\n",
    "a.php": "<?php\nclass Box {\n  function add($a, $b) {\n    return $a + $b;\n  }\n  public function sub($a, $b) {\n    return $a - $b;\n  }\n}\n",
    "a.kt": "class Box {\n    fun add(a: Int, b: Int): Int {\n        return a + b\n    }\n    fun sub(a: Int, b: Int): Int {\n        return a - b\n    }\n}\n",
    "a.swift": "class Box {\n    func add(a: Int, b: Int) -> Int {\n        return a + b\n    }\n    func sub(a: Int, b: Int) -> Int {\n        return a - b\n    }\n}\n",
    "a.scala": "class Box {\n  def add(a: Int, b: Int): Int = {\n    a + b\n  }\n  def sub(a: Int, b: Int): Int = {\n    a - b\n  }\n}\n",
    "a.lua": "function Box.add(a, b)\n  return a + b\nend\nfunction Box:sub(a, b)\n  return a - b\nend\n",
    "a.sh": "add() {\n  echo $((a + b))\n}\nsub() {\n  echo $((a - b))\n}\n",
}  # fmt: skip


def test_sample_files_cover_every_language():
    assert {code.get_language_for_path(path) for path in SAMPLE_FILES} == set(languages.LANGUAGES)
    assert len(languages.LANGUAGE_NAMES) == 16


@pytest.mark.parametrize("path", SAMPLE_FILES)
def test_reader_extracts_functions_with_operators_and_spans(path):
    actual = parse_content(SAMPLE_FILES[path], path)
    scope = "" if path in ("a.c", "a.sh") else "Box."
    assert [(metadata.name, metadata.qualified_name) for metadata in actual.tree_metadata] == [
        (name, scope + name) for name in ("add", "sub")
    ]
    assert not actual.rejects
    for tree_index, operator in enumerate("+-"):
        metadata = actual.tree_metadata[tree_index]
        labels = convert_to_lists(actual.forest)[tree_index][1]
        (node,) = (node for node, label in enumerate(labels) if label.endswith(f" {operator}"))
        start, end = actual.spans[actual.forest.offsets[tree_index] + node]
        assert metadata.text[start:end].replace("$", "") == f"a {operator} b"
        lines = SAMPLE_FILES[path].split("\n")[metadata.start_line - 1 : metadata.end_line]
        assert metadata.text in "\n".join(lines)
        assert len(lines) == metadata.text.count("\n") + 1


@pytest.mark.parametrize("path", SAMPLE_FILES)
def test_reader_ignores_comments_encodings_and_line_endings(path):
    expected = parse_content(SAMPLE_FILES[path], path)
    comment_prefix = {"a.py": "#", "a.rb": "#", "a.sh": "#", "a.lua": "--"}.get(path, "//")
    variants = [
        "\ufeff" + SAMPLE_FILES[path],
        SAMPLE_FILES[path].encode("utf-16"),
        SAMPLE_FILES[path].replace("\n", "\r\n"),
        SAMPLE_FILES[path].replace("\n", f" {comment_prefix} café\n"),
        SAMPLE_FILES[path].replace("add", "añadir"),
        SAMPLE_FILES[path]
        .replace("add", "añadir")
        .replace("\n", f" {comment_prefix} café\n")
        .encode("latin-1"),
    ]
    for variant in variants:
        actual = parse_content(variant, path)
        assert convert_to_lists(actual.forest) == convert_to_lists(expected.forest)
        assert [metadata[3:5] for metadata in actual.tree_metadata] == [
            metadata[3:5] for metadata in expected.tree_metadata
        ]
    without_bom = SAMPLE_FILES[path].encode("utf-16-le")
    assert "UTF-16" in parse_content(without_bom, path).rejects[0].cause


@pytest.mark.parametrize("path", SAMPLE_FILES)
@pytest.mark.parametrize("invalid_token", [" (", " {", " [", " }", ' "', " = ="])
def test_recovery_confines_syntax_error_to_one_function(path, invalid_token):
    expected = parse_content(SAMPLE_FILES[path], path)
    actual = parse_content(SAMPLE_FILES[path].replace("a + ", f"a {invalid_token} + "), path)
    assert actual.tree_metadata[-1] == expected.tree_metadata[-1]
    assert convert_to_lists(actual.forest)[-1] == convert_to_lists(expected.forest)[-1]
    assert all("sub" not in metadata.text for metadata in actual.tree_metadata[:-1])
    assert actual.rejects or len(actual.tree_metadata) == 2


@pytest.mark.parametrize("path", SAMPLE_FILES)
def test_parse_snippet_matches_tree_from_file(path):
    expected = parse_content(SAMPLE_FILES[path], path)
    # Outside its class, a PHP or C++ method without a modifier parses as a plain function.
    tree_index = int(path in ("a.php", "a.cpp"))
    actual = code.parse_snippet(
        expected.tree_metadata[tree_index].text, code.get_language_for_path(path), None
    )
    assert convert_to_lists(actual.forest) == [convert_to_lists(expected.forest)[tree_index]]


def test_recovery_keeps_methods_in_class_after_extra_brace():
    expected, actual = (
        parse_content(SAMPLE_FILES["a.cs"].replace("+ b;", f"+ b;\n{line}"), "a.cs")
        for line in ("", " }")
    )
    assert convert_to_lists(actual.forest)[-1] == convert_to_lists(expected.forest)[-1]


def test_python_functions_match_ast_module():
    for file in sorted(Path(sysconfig.get_path("stdlib"), "asyncio").glob("*.py")):
        node_types = ast.FunctionDef | ast.AsyncFunctionDef
        nodes = [
            node for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, node_types)
        ]
        actual = parse_content(file.read_bytes(), file.name).tree_metadata
        lines = file.read_text().split("\n")
        for node, metadata in zip(sorted(nodes, key=lambda node: node.lineno), actual, strict=True):
            assert (metadata.start_line, metadata.name) == (node.lineno, node.name)
            assert metadata.end_line >= node.end_lineno
            assert {line.strip()[:1] for line in lines[node.end_lineno : metadata.end_line]} <= {
                "#",
                "",
            }


def test_nested_and_repeated_functions_have_unique_keys():
    actual = parse_content("def f():\n    def g(): pass\ndef f(): pass\n", "a.py")
    assert [metadata[1:3] for metadata in actual.tree_metadata] == [("f", 0), ("f.g", 0), ("f", 1)]


def test_reader_detects_cpp_headers():
    assert (
        parse_content("// class notes\nint f(void) { return 1; }", "a.h").tree_metadata[0].language
        == "c"
    )
    actual = parse_content("class Box {\n int f() { return 1; }\n};", "a.h").tree_metadata
    assert [(metadata.language, metadata.qualified_name) for metadata in actual] == [
        ("cpp", "Box.f")
    ]
    struct = "struct P {\n  P(int a) : x(a) {}\n  int get() { return x; }\n  int x;\n};\n"
    assert (
        parse_content(struct, "a.h").tree_metadata
        == parse_content(struct, "a.hpp").tree_metadata
        != []
    )


def test_file_unit_yields_one_tree():
    actual = parse_content("import os\n" + generate_python_module(3), "pkg/a.py", unit="file")
    assert [(metadata.name, metadata.start_line) for metadata in actual.tree_metadata] == [
        ("a.py", 1)
    ]
    assert convert_to_lists(actual.forest)[0][1][:2] == ["module", "import_statement"]


def test_reader_accepts_deeply_nested_function():
    actual = parse_content(
        "function f() { return " + "[" * 5000 + "\n" * 100 + "]" * 5000 + "; }", "a.js"
    )
    assert actual.forest.tree_sizes.tolist() == [5005]


def test_reader_accepts_isolated_nul():
    assert len(parse_content(generate_python_module(3) + "# \0\n", "a.py").tree_metadata) == 3


def test_limit_errors_name_the_limit(monkeypatch):
    text = generate_python_module(50)
    with monkeypatch.context() as patch:
        patch.setattr(code, "MAX_FILE_CHARACTERS", 100)
        assert "limit of 100 characters" in parse_content(text, "a.py").rejects[0].cause
    with monkeypatch.context() as patch:
        patch.setattr(syntax, "MAX_FILE_NODES", 100)
        with pytest.raises(UnreadableFileError, match="100 syntax nodes"):
            parse_content(text, "a.py")
    monkeypatch.setattr(syntax, "PARSE_TIMEOUT_SECONDS", 0)
    with pytest.raises(ParserAbortedError, match="took more than"):
        parse_content(text, "a.py")
