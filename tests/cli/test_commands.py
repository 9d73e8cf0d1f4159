import os
import re
import resource
import shutil
import subprocess
import sys

import numpy as np
import pytest

import treeembed
from tests.samples import (
    compute_zss_distance,
    convert_to_lists,
    format_sentence,
    generate_python_module,
    generate_treebank,
    parse_content,
    parse_json_output,
    run_cli_subprocess,
    snapshot_directory,
)

TREE_FIELDS = {"id", "source", "path", "name", "start_line", "end_line", "language", "size"}


@pytest.mark.slow
def test_index_info_and_search_output_their_fields(run_cli, project, out):
    assert run_cli("index", "project", "--out", out)[0] == 0
    (info,) = parse_json_output(run_cli("info", out, "--format", "jsonl"))
    assert [info[key] for key in ("trees", "files", "rejected", "model", "format_version")] == [
        15,
        3,
        0,
        "search",
        2,
    ]
    assert "recall          1.000" in run_cli("info", out)[1]
    hits = parse_json_output(
        run_cli(
            "search",
            out,
            "project/main.py:2",
            "-",
            "-k",
            2,
            "--language",
            "python",
            "--format",
            "jsonl",
            stdin=generate_python_module(1, 1),
        )
    )
    assert [(hit["rank"], hit["query"]["name"]) for hit in hits] == [
        (1, "f0_0"),
        (2, "f0_0"),
        (1, "f1_0"),
        (2, "f1_0"),
    ]
    assert set(hits[0]) == {"query", "rank", "match", "edits", "similarity"}
    assert set(hits[0]["match"]) > TREE_FIELDS
    assert "| def f0_0(a, b):" in run_cli("search", out, "project/main.py:2")[1]


def test_search_escapes_control_characters(run_cli, tmp_path, out):
    (tmp_path / "a.conllu").write_text(format_sentence(("\x1b[2Jx", 0, "root"), name="\x1b]0;x"))
    run_cli("index", "a.conllu", "--out", out)
    stdout = run_cli("search", out, "a.conllu")[1]
    assert "\x1b" not in stdout
    assert "\\x1b[2Jx" in stdout


BAD_FILES = {
    "empty.py": (b"x = 1\n", "no usable tree"),
    "notes.txt": (b"hello", "no usable tree"),
    "cycle.conllu": (
        format_sentence(("a", 2, "det"), ("b", 1, "det")).encode(),
        "cycle.conllu:1: the ancestors of word 1 form a cycle",
    ),
    "head.conllu": (
        format_sentence(("a", 0, "root"), ("b", 7, "det")).encode(),
        "head.conllu:2: word 2 has head 7",
    ),
    "binary.py": (bytes(range(256)) * 9, "binary"),
    "missing.py": (None, "missing.py: no such file or directory"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_unusable_input_exits_2_with_one_message_and_changes_nothing(
    run_cli, project, out, tmp_path, name
):
    content, cause = BAD_FILES[name]
    if content:
        (tmp_path / name).write_bytes(content)
    run_cli("index", project, "--out", out)
    expected_files = snapshot_directory(out)
    (project / "new.py").write_text(generate_python_module(1))
    for store in (out, tmp_path / "new.store"):
        status, stdout, message = run_cli("index", project, name, "--out", store)
        assert (status, stdout, message.count("\n"), cause in message) == (2, "", 1, True)
    assert snapshot_directory(out) == expected_files
    assert not (tmp_path / "new.store").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("index project --out out.store --model other", 'no model "other"'),
        ("index project --out out.store --memory lots", "memory"),
        ("index project --out project/main.py", "contains other files"),
        ("index project --out out.store --engine local --address x", "--address"),
        ("info project", "not a store"),
        ("search out.store project/main.py -k 0", "k: "),
        ("search out.store nowhere.py:3", "no such file"),
        ("search out.store -", "needs a language"),
        ("distance project/main.py project", "5 trees and the second 15"),
        ("generate uniform --like project --count 0", "count"),
        ("train project --out project", "contains other files"),
    ],
)
def test_unusable_arguments_exit_2_with_one_message(run_cli, project, out, arguments, cause):
    run_cli("index", project, "--out", out)
    expected_files = snapshot_directory(out)
    status, _, message = run_cli(*arguments.split())
    assert (status, message.count("\n"), cause in message) == (2, 1, True), message
    assert snapshot_directory(out) == expected_files


def test_bad_files_in_a_corpus_are_counted_and_listed(run_cli, project, out):
    for name in ("cycle.conllu", "binary.py"):
        (project / name).write_bytes(BAD_FILES[name][0])
    status, _, message = run_cli("index", project, "--out", out)
    assert (status, "2 rejected" in message) == (0, True)
    rejected = parse_json_output(run_cli("info", out, "--rejected", "--format", "jsonl"))
    assert [(entry["path"], entry["line"]) for entry in rejected] == [
        ("binary.py", 0),
        ("cycle.conllu", 1),
    ]
    assert run_cli("index", project, "--out", out, "--strict")[0] == 2


def test_stale_source_and_failed_verification_exit_1(run_cli, project, out):
    run_cli("index", project, "--out", out)
    shutil.rmtree(project)
    status, _, message = run_cli("index", project, "--out", out)
    assert (status, "stale" in message, run_cli("info", out, "--verify")[0]) == (1, True, 0)
    next(out.glob("trees/*")).unlink()
    assert run_cli("info", out, "--verify")[0] == 1


def test_distance_pairs_trees_in_order(run_cli, tmp_path):
    texts = generate_treebank(6, 1), generate_treebank(6, 2)
    for name, text in zip("ab", texts, strict=True):
        (tmp_path / f"{name}.conllu").write_text(text)
    first, second = (convert_to_lists(parse_content(text, "a.conllu").forest) for text in texts)
    rows = parse_json_output(run_cli("distance", "a.conllu", "b.conllu", "--format", "jsonl"))
    assert [row["distance"] for row in rows] == list(map(compute_zss_distance, first, second))
    assert (rows[5]["a"]["name"], rows[5]["b"]["name"]) == ("s1-5", "s2-5")
    rows = parse_json_output(
        run_cli("distance", "a.conllu", "b.conllu", "--metric", "embedding", "--format", "jsonl")
    )
    a, b = (treeembed.encode(text.strip().split("\n\n")) for text in texts)
    assert [row["distance"] for row in rows] == pytest.approx(
        np.linalg.norm(a - b, axis=1), rel=0.02
    )
    (tmp_path / "a.conllu").write_text(format_sentence(("a", 5, "root")) + texts[0])
    assert run_cli("distance", "a.conllu", "b.conllu")[0] == 2


def test_distance_accepts_text_and_parent_arrays():
    add, subtract = "def f(a): return a + 1", "def g(b): return b - 2"
    assert treeembed.distance(add, subtract, language="python")[0].distance == 1
    assert treeembed.distance(add, subtract, language="python", labels="shape")[0].distance == 0
    assert [
        pair.distance for pair in treeembed.distance([[-1, 0], [-1]], [[1, -1], [-1, 0, 1]])
    ] == [1, 2]


@pytest.mark.slow
def test_commands_import_only_the_libraries_they_need(project, out, tmp_path):
    treeembed.index(project, out)
    (new := tmp_path / "new.py").write_text("def unseen(a):\n    return [a, {a: -a}]\n")
    for arguments, heavy_modules in (
        (["info", str(out)], "numba pyarrow"),
        (["search", str(out), "main.py:1"], ""),
        (["search", str(out), str(new), "--candidates", "2", "-k", "1"], ""),
        (["index", str(project), "--out", str(out)], "faiss pandas"),
    ):
        script = "import sys; from treeembed.cli.main import main\n"
        script += f"main({arguments}); print(*sys.modules)"
        loaded_modules = (
            subprocess.check_output([sys.executable, "-c", script], text=True)
            .splitlines()[-1]
            .split()
        )
        assert not {"torch", "ray", *heavy_modules.split()} & set(loaded_modules)


@pytest.mark.slow
def test_script_needs_no_main_guard(project, out, tmp_path):
    (tmp_path / "script.py").write_text(
        f"import treeembed\nprint(len(treeembed.index({str(project)!r}, {str(out)!r})))"
    )
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) == "15\n"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_oversized_file_is_rejected_alone_under_a_memory_limit(project, out):
    (project / "dense.py").write_text("x = [" + "1," * 10_000_000 + "]")
    with (project / "endless.c").open("w") as file:
        file.write("int f();\n" * 1000)
        file.truncate(1 << 31)

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))

    # Arrow's default allocator reserves an unused gigabyte, which the limit would count.
    variables = {"OMP_NUM_THREADS": "2", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    result = run_cli_subprocess(
        "embed", project, "--out", out, preexec_fn=limit_memory, env=os.environ | variables
    )
    assert result.returncode == 0, result.stderr
    store = treeembed.Store(out)
    assert (len(store), [entry.path for entry in store.rejected()]) == (
        15,
        ["dense.py", "endless.c"],
    )


def test_single_hit_names_its_source(run_cli, project, out):
    shutil.copytree(project, "copy")
    run_cli("index", "project", "copy", "--out", out)
    table = run_cli("search", out, "project/main.py:1", "-k", 1, "--skip-self", "--lines", 0)[1]
    assert re.findall(r"\S+:1\b", table) == ["project/main.py:1", "copy/main.py:1"]
