import errno
import os
import pkgutil
import shutil
import tempfile
from pathlib import Path

import pandas as pd
import pytest
import safetensors.numpy
from hypothesis import given, settings, strategies

import treeembed
from tests.samples import (
    assert_same_store,
    commit_all,
    format_sentence,
    generate_python_module,
    generate_treebank,
    read_store_rows,
    snapshot_directory,
)
from treeembed import Store, TreeembedError
from treeembed.models.config import Model
from treeembed.readers import git


def test_index_writes_one_parquet_row_per_tree(project, out):
    store = treeembed.index(project, out)
    rows = pd.read_parquet(out / "trees")
    assert len(rows) == rows.id.nunique() == len(store) == 15
    row = rows[rows.name == "f1_0"].iloc[0]
    assert (row.source, row.path, row.start_line) == ("project", "package/a.py", 1)
    assert row.language == "python"
    assert len(row.parents) == len(row.labels) == len(row.span_starts) == row["size"]
    assert row.labels[1] == "identifier"
    assert row.text[row.span_starts[1] : row.span_ends[1]] == "f1_0"
    assert (len(row.id), len(row.embedding)) == (32, store.info().dimension)


def test_index_parses_and_writes_nothing_without_changes(project, out):
    treeembed.index(project, out)
    expected_files = snapshot_directory(out)
    run = treeembed.index(project, out).run
    assert (run.parsed_files, run.unchanged_files, run.embedded) == (0, 3, 0)
    assert snapshot_directory(out) == expected_files


def test_index_detects_edit_with_same_size_and_mtime_and_keeps_ids(project, out):
    file = project / "main.py"
    file.write_text("def f(a):\n    return a + 1\n\n\n")
    treeembed.index(project, out)
    expected_ids = read_store_rows(out).id
    previous_stat = file.stat()
    file.write_text("\n\ndef f(a):\n    return a - 1\n")
    os.utime(file, ns=(previous_stat.st_atime_ns, previous_stat.st_mtime_ns))
    run = treeembed.index(project, out).run
    assert (run.parsed_files, run.embedded) == (1, 1)
    assert read_store_rows(out).id.equals(expected_ids)
    assert read_store_rows(out).query("name == 'f'").start_line.tolist() == [3]


FILE_NAMES = strategies.sampled_from(["a.py", "b.py", "x/c.py", "x/d.py", "e.conllu", "x/f.conllu"])
EDITS = strategies.tuples(
    strategies.sampled_from(["write", "append", "rename", "delete"]),
    FILE_NAMES,
    FILE_NAMES,
    strategies.integers(0, 5),
)


@pytest.mark.slow
@settings(max_examples=15)
@given(strategies.lists(strategies.lists(EDITS, min_size=1, max_size=4), min_size=2, max_size=5))
def test_index_equals_fresh_build_after_any_edit_history(small_chunks, history):
    with tempfile.TemporaryDirectory() as directory:
        source, out, fresh = (Path(directory, name) for name in ("source", "out", "fresh"))
        (source / "x").mkdir(parents=True)
        (source / "fixed.py").write_text(generate_python_module(3))
        for edits in history:
            for action, name, new_name, seed in edits:
                file = source / name
                content = (
                    generate_python_module(4 * seed, seed)
                    if name.endswith(".py")
                    else generate_treebank(30 * seed, seed)
                )
                if action in ("write", "append"):
                    with file.open("w" if action == "write" else "a") as stream:
                        stream.write(content)
                elif action == "rename" and file.exists():
                    file.replace(source / new_name)
                else:
                    file.unlink(missing_ok=True)
            actual = treeembed.index(source, out)
        expected = treeembed.index(source, fresh)
        assert_same_store(out, fresh)
        assert actual.rejected() == expected.rejected()
        queries = [generate_python_module(2, 1), [-1, 0, 0]]
        assert actual.search(queries, language="python") == expected.search(
            queries, language="python"
        )


@pytest.mark.slow
def test_index_merges_small_shards(project, out):
    for index in range(12):
        (project / f"new{index}.py").write_text(generate_python_module(1, index))
        store = treeembed.index(project, out)
    assert (len(store), len(read_store_rows(out))) == (27, 27)
    assert store.info().shards < 8


def test_index_keeps_sources_until_pruned_and_rejects_name_collision(project, out, tmp_path):
    project_copy = shutil.copytree(project, tmp_path / "elsewhere/project")
    treeembed.index(project, out)
    expected_ids = read_store_rows(out).id
    with pytest.raises(TreeembedError, match='already has a source "project"'):
        treeembed.index(project_copy, out)
    assert len(treeembed.index({"copy": project_copy}, out)) == 30
    moved = treeembed.index(f"project={project_copy}", out, prune=True)
    assert moved.run.embedded == 0
    assert [source.location for source in moved.info().sources] == [str(project_copy)]
    assert read_store_rows(out).id.equals(expected_ids)


@pytest.mark.parametrize("leaves_mount_point", [False, True])
def test_index_keeps_unreachable_source_and_commits_the_others(
    project, out, tmp_path, leaves_mount_point
):
    disk = shutil.copytree(project, tmp_path / "disk")
    treeembed.index([project, disk], out)
    disk.rename(tmp_path / "unmounted")
    if leaves_mount_point:
        disk.mkdir()
    (project / "new.py").write_text(generate_python_module(1))
    store = treeembed.index([project, disk], out, prune=True)
    assert (len(store), list(store.run.stale)) == (31, ["disk"])
    (tmp_path / "unmounted").replace(disk)
    run = treeembed.index([project, disk], out).run
    assert (run.stale, run.embedded) == ({}, 0)


@pytest.mark.parametrize(
    ("function", "name"), [("os.scandir", "package"), ("builtins.open", "a.py")]
)
def test_index_keeps_trees_of_unreadable_directory_or_file(
    project, out, monkeypatch, function, name
):
    original = pkgutil.resolve_name(function)

    def deny_access(path, *arguments, **options):
        if str(path).endswith(f"/{name}"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return original(path, *arguments, **options)

    treeembed.index(project, out)
    (project / "main.py").write_text(generate_python_module(6))
    monkeypatch.setattr(function, deny_access)
    run = treeembed.index(project, out).run
    assert run.trees == 16
    assert "Permission denied" in run.stale["project"]


def test_index_rejects_missing_new_location_of_a_source(project, out):
    treeembed.index(project, out)
    with pytest.raises(TreeembedError, match="no such file"):
        treeembed.index(f"project={project}-typo", out)


@pytest.mark.slow
def test_index_keeps_trees_and_retries_after_parser_timeout(
    project, out, monkeypatch, expire_parser_timeout
):
    treeembed.index(project, out)
    (project / "main.py").write_text(generate_python_module(9))
    with monkeypatch.context() as patch:
        expire_parser_timeout(patch)
        store = treeembed.index(project, out)
    assert len(store) == 15
    assert list(store.run.stale) == ["project"]
    assert "parsing took more than 0 s" in store.run.stale["project"]
    assert store.rejected()[0].path == "main.py"
    store = treeembed.index(project, out)
    assert (len(store), store.run.stale, store.rejected()) == (19, {}, [])


def test_embed_records_invalid_sentence_until_it_is_fixed(tmp_path, out):
    file = tmp_path / "a.conllu"
    file.write_text(format_sentence(("a", 4, "root")) + generate_treebank(3))
    for _ in range(2):
        store = treeembed.embed(file, out)
        assert [str(reject) for reject in store.rejected()] == [
            "a.conllu:1: word 1 has head 4, but the sentence has 1 words"
        ]
        assert (len(store), store.info().rejected) == (3, 1)
        with pytest.raises(TreeembedError, match="`strict=True`"):
            treeembed.embed(file, out, strict=True)
    file.write_text(generate_treebank(3))
    assert treeembed.embed(file, out, strict=True).rejected() == []


@pytest.mark.slow
def test_index_inherits_text_false_from_the_store(project, out):
    treeembed.index(project, out, text=False)
    (project / "new.py").write_text(generate_python_module(1))
    store = treeembed.index(project, out)
    assert read_store_rows(out).text.isna().all()
    assert store.search("new.py:1", 1)[0].edits == 0


def test_index_removes_all_text_or_fails_on_stale_source(project, out, tmp_path):
    disk = shutil.copytree(project, tmp_path / "disk")
    treeembed.index([project, disk], out)
    shutil.rmtree(disk)
    with pytest.raises(TreeembedError, match="is stale"):
        treeembed.index([project, disk], out, text=False)
    treeembed.index(project, out, text=False, prune=True)
    assert all(pd.read_parquet(shard).text.isna().all() for shard in out.rglob("*-*.parquet"))


def test_index_commits_when_one_source_loses_its_last_function(project, out, tmp_path):
    (tmp_path / "one.py").write_text(generate_python_module(1))
    treeembed.index([project, tmp_path / "one.py", f"file://{tmp_path}/typo"], out)
    (tmp_path / "one.py").write_text("x = 1")
    run = treeembed.index([project, tmp_path / "one.py"], out).run
    assert (run.trees, run.removed_files, run.stale) == (15, 1, {})


def test_index_reparses_after_unit_or_reader_version_change(project, out, monkeypatch):
    treeembed.index(project, out)
    assert len(treeembed.index(project, out, unit="file")) == 3
    monkeypatch.setattr("treeembed.readers.formats.READER_VERSION", -1)
    run = treeembed.index(project, out).run
    assert (run.parsed_files, run.trees) == (3, 3)


def test_index_keeps_stored_model_until_upgraded(project, out, tmp_path, monkeypatch):
    store = treeembed.index(project, out)
    model_directory = tmp_path / "shipped/search"
    files = Model.load("search").files
    model_directory.mkdir(parents=True)
    (model_directory / "model.json").write_bytes(files["model.json"])
    weights = safetensors.numpy.load(files["model.safetensors"])
    safetensors.numpy.save_file(
        weights | {"direct.weight": -weights["direct.weight"]},
        model_directory / "model.safetensors",
    )
    with pytest.raises(TreeembedError, match="`upgrade_model=True`"):
        treeembed.index(project, out, model=model_directory)

    monkeypatch.setattr("treeembed.models.config._SHIPPED_DIRECTORY", model_directory.parent)
    assert treeembed.index(project, out, model="search").info() == store.info()
    (tmp_path / "b.conllu").write_text(generate_treebank(4))
    upgraded = treeembed.index(tmp_path / "b.conllu", out, upgrade_model=True)
    assert (upgraded.run.embedded, upgraded.run.parsed_files) == (19, 1)
    treeembed.index([project, tmp_path / "b.conllu"], tmp_path / "fresh")
    assert_same_store(out, tmp_path / "fresh")


def test_index_skips_store_inside_its_input(project):
    treeembed.index(project, project / "code.store")
    assert treeembed.index(project, project / "code.store").run.parsed_files == 0


def test_embed_escapes_non_utf8_file_name(project, out):
    (project / os.fsdecode(b"caf\xe9.py")).write_text(generate_python_module(1))
    treeembed.embed(project, out)
    assert "caf\\xe9.py" in set(read_store_rows(out).path)


def test_index_fetches_repository_only_when_its_commit_changes(project, out, monkeypatch):
    first_commit = commit_all(project)
    url = f"file://{project}"
    assert treeembed.index(url, out).info().sources[0].commit == first_commit
    with monkeypatch.context() as patch:
        patch.delattr(git, "fetch_checkout")
        assert treeembed.index(url, out).run.unchanged_files == 3
    (project / "main.py").write_text(generate_python_module(6))
    second_commit = commit_all(project)
    store = treeembed.index(url, out)
    assert (len(store), store.run.parsed_files) == (16, 1)
    assert store.info().sources[0].commit == second_commit
    assert len(treeembed.index(url, out, exclude=["package"])) == 6
    assert len(treeembed.index(f"{url}#{first_commit}", out, exclude=[])) == 15


def test_index_marks_failed_fetch_stale_without_leaking_credentials(
    project, out, tmp_path, monkeypatch
):
    commit_all(project)
    # Git rewrites the placeholder host to a local directory.
    git_config = {
        "COUNT": "1",
        "KEY_0": f"url.file://{tmp_path}/.insteadOf",
        "VALUE_0": "https://me:hunter2@host.invalid/owner/",
    }
    for name, value in git_config.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    (tmp_path / "list").write_text(
        "".join(f"{git_config['VALUE_0']}{name}\n" for name in ("project", "missing"))
    )
    store = treeembed.index(f"@{tmp_path}/list", out)
    assert (len(store), list(store.run.stale)) == (15, ["owner/missing"])
    assert not any(
        b"hunter2" in data for data in [*snapshot_directory(out).values(), repr(store.run).encode()]
    )


def test_store_reads_its_snapshot_until_a_second_commit(project, out):
    treeembed.index(project, out)
    reader = Store(out)
    query = generate_python_module(1)
    for function_count, expected_hit_count in ((6, 15), (7, 17)):
        (project / "main.py").write_text(generate_python_module(function_count))
        treeembed.index(project, out)
        assert len(reader.search(query, 100, language="python")) == expected_hit_count
