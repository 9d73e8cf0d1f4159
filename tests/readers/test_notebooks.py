"""Jupyter notebooks."""

import json
import textwrap

import pytest

import treeembed
from tests.samples import commit_all, convert_to_lists, parse_content, read_store_rows
from treeembed.readers import notebooks
from treeembed.store.rows import compute_tree_ids

FUNCTION = """def total(rows, limit):
    result = 0
    for row in rows:
        if row.size >= limit and row.kind == "file":
            result += weigh(row.path, strip=True) * row.count
    log.info("kept %d of %d", result, len(rows))
    return result
"""
TOP_LEVEL = "for name in names:\n    print(name)\n"
OUTPUT = {"output_type": "stream", "text": ["def secret():\n", "    return 1\n"]}


def format_notebook(*sources, version=4, language="python", as_list=True, ids=True, indent=1):
    """Return a notebook with one Markdown cell, followed by a code cell for each of `sources`."""
    cells = [{"cell_type": "markdown", "source": ["def prose():\n", "    return 1"]}]
    for index, source in enumerate(sources):
        lines = source.splitlines(keepends=True) if as_list else source
        cell = {
            "cell_type": "code",
            "outputs": [OUTPUT],
            "source" if version == 4 else "input": lines,
        }
        cells.append(cell | ({"id": f"id{index}"} if ids else {}))
    content = {"cells": cells} if version == 4 else {"worksheets": [{"cells": cells}]}
    metadata = {"kernelspec": {"language": language}}
    return json.dumps(content | {"metadata": metadata, "nbformat": version}, indent=indent)


def parse_cells(*sources, unit=None, **options):
    return parse_content(format_notebook(*sources, **options), "a.ipynb", unit=unit)


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize("as_list", [True, False])
@pytest.mark.parametrize("indent", [1, None])
def test_trees_have_their_cell_lines_and_file_lines(version, as_list, indent):
    sources = [TOP_LEVEL, f"%matplotlib inline\n\n{FUNCTION}\nprint(total([], 2))"]
    text = format_notebook(*sources, version=version, as_list=as_list, indent=indent)
    result = parse_content(text, "a.ipynb")
    assert not result.rejects
    assert [(tree.name, tree.cell, tree.cell_line) for tree in result.tree_metadata] == [
        ("cell-id0", 2, 1),
        ("cell-id1", 3, 11),
        ("total", 3, 3),
    ]
    assert [tree.text for tree in result.tree_metadata] == [
        TOP_LEVEL.strip(),
        "print(total([], 2))",
        FUNCTION.strip(),
    ]
    file_lines = text.split("\n")
    for tree in result.tree_metadata:
        lines = tree.text.split("\n")
        assert lines[0] in file_lines[tree.start_line - 1]
        assert lines[-1] in file_lines[tree.end_line - 1]
    assert convert_to_lists(result.forest)[2:] == convert_to_lists(
        parse_content(FUNCTION, "a.py").forest
    )


@pytest.mark.parametrize(
    "command",
    [
        "%load_ext autoreload",
        "%%time",
        "!echo 'unterminated (",
        "!pip install a \\\n    b",
        "files = !ls *.csv",
        "a, b = %timeit -o f()",
        "%timeit f(a,\n    b)",
        "numpy.sum?",
        "numpy.*load*??",
        "?len",
        "pip install numpy",
        "cd ..",
    ],
)
def test_magics_are_ignored(command):
    result = parse_cells(f"{command}\n{TOP_LEVEL}")
    assert not result.rejects
    assert [(tree.text, tree.cell_line) for tree in result.tree_metadata] == [
        (TOP_LEVEL.strip(), command.count("\n") + 2)
    ]


@pytest.mark.parametrize(
    "source",
    [
        "a = (b\n     % c\n     != d)",
        "a = b \\\n    % c",
        'a = """\n%s\n!b\nwhy?\n"""',
        "a = b  # why?",
        "a = b != c",
        "cat = 1\nrun if a else ls",
        "time - start",
        "rows = await fetch()",
    ],
)
def test_python_that_resembles_a_magic_is_kept(source):
    result = parse_cells(source)
    assert not result.rejects
    assert [tree.text for tree in result.tree_metadata] == [source]


def test_block_with_only_a_shell_escape_is_read():
    result = parse_cells("def install(name):\n    !pip install {name}\nif a:\n    %cd b\nrun()")
    assert not result.rejects
    assert [(tree.name, tree.has_syntax_error) for tree in result.tree_metadata] == [
        ("cell-id0", False),
        ("install", False),
    ]


def test_cells_without_top_level_code_have_no_cell_tree():
    sources = ["%%bash\nfor a in b; do c; done", "# A note", "!ls", f"@cache\n{FUNCTION}", FUNCTION]
    result = parse_cells(*sources)
    assert not result.rejects
    assert [(tree.name, tree.occurrence) for tree in result.tree_metadata] == [
        ("total", 0),
        ("total", 1),
    ]


def test_cell_without_an_id_keeps_its_tree_id_after_an_insertion_and_an_edit():
    (before,) = parse_cells(TOP_LEVEL, ids=False).tree_metadata
    inserted, after = parse_cells("a = 1", TOP_LEVEL + "b = 2", ids=False).tree_metadata
    inserted_id, after_id = compute_tree_ids("a", "a.ipynb", [inserted, after])
    assert inserted_id != after_id
    assert compute_tree_ids("a", "a.ipynb", [before]) == [after_id]


def test_invalid_cell_does_not_affect_other_cells():
    result = parse_cells("a = ) ] (", FUNCTION)
    assert "total" in [tree.name for tree in result.tree_metadata]
    assert result.rejects or result.tree_metadata[0].has_syntax_error


def test_kernel_selects_the_language():
    (tree,) = parse_cells("int add(int a) { return a; }", language="C++17").tree_metadata
    assert (tree.name, tree.language) == ("add", "cpp")
    result = parse_cells("a <- 1", language="R")
    assert not result.tree_metadata
    assert not result.rejects


def test_file_unit_yields_one_tree_of_all_cells():
    result = parse_cells("!ls\n" + TOP_LEVEL, FUNCTION, unit="file")
    expected = parse_content(TOP_LEVEL + FUNCTION, "a.py", unit="file")
    assert convert_to_lists(result.forest) == convert_to_lists(expected.forest)
    assert "secret" not in result.tree_metadata[0].text


@pytest.mark.parametrize(
    "content",
    [
        format_notebook(FUNCTION)[:-40],
        format_notebook(FUNCTION) + "}",
        "[]",
        "{}",
        '{"cells": [1]}',
        '{"cells": [{"cell_type": "code", "source": [1]}]}',
        '{"metadata": ' + "[" * 100_000,
    ],
    ids=range(7),
)
def test_invalid_notebook_is_rejected(content):
    (reject,) = parse_content(content, "a.ipynb").rejects
    assert reject.cause.startswith("is not a valid notebook: ")


def test_outputs_count_only_against_the_notebook_limit(monkeypatch):
    text = format_notebook(FUNCTION).replace("def secret", "a" * 2000)
    monkeypatch.setattr(notebooks.code, "MAX_FILE_CHARACTERS", 1000)
    assert len(parse_content(text, "a.ipynb").tree_metadata) == 1
    monkeypatch.setattr(notebooks, "MAX_NOTEBOOK_BYTES", 1000)
    assert "clear its outputs" in parse_content(text, "a.ipynb").rejects[0].cause


@pytest.mark.slow
def test_cell_is_not_a_clone_of_a_function_inside_it(tmp_path):
    path = tmp_path / "a.ipynb"
    path.write_text(format_notebook("if a:\n" + textwrap.indent(FUNCTION, "    ")))
    assert [tree.name for tree in treeembed.read(path).trees] == ["cell-id0", "total"]
    assert not treeembed.clones(path)


@pytest.mark.slow
def test_commands_locate_notebook_code_and_store_no_output(run_cli, tmp_path, out):
    project = tmp_path / "project"
    project.mkdir()
    (project / "a.py").write_text(FUNCTION)
    text = format_notebook(TOP_LEVEL, "!ls\n" + FUNCTION)
    (project / "b.ipynb").write_text(text)
    line = text[: text.index("def total")].count("\n") + 1
    location = f"b.ipynb:{line} (cell 3, line 2)"
    assert run_cli("embed", project, "--out", out)[0] == 0
    assert "secret" not in read_store_rows(out).to_csv()
    assert location in run_cli("search", out, project / "a.py")[1]
    assert location in run_cli("clones", project)[1]
    assert [tree.name for tree in treeembed.read(f"{project}/b.ipynb:{line + 2}").trees] == [
        "total"
    ]

    commit_all(project)
    (project / "b.ipynb").write_text(text.replace("secret", "other output"))
    assert not treeembed.clones(project, changed_since="HEAD")
    (project / "c.ipynb").write_text(text)
    assert treeembed.clones(project, changed_since="HEAD")
