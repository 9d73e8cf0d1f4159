"""Text that a store must not contain: removed files, and words when `text=False`."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import treeembed
from tests.samples import (
    assert_same_store,
    commit_all,
    format_jsonl,
    generate_treebank,
    read_store_rows,
    snapshot_directory,
)
from treeembed import Store
from treeembed.readers import brackets, formats, git
from treeembed.storage.object_client import connect_object_store
from treeembed.storage.object_storage import ObjectStorage

SECRET = "zqxsecretword"
SECRET_FUNCTION = f"def get_token():\n    return '{SECRET}'\n"
# A label is also stored in the index's vocabulary and in the shards' dictionary pages.
SECRET_RECORD = format_jsonl({"parents": [-1, 0], "labels": ["root", SECRET]})
BRACKETS = (
    f"( (S (NP (DT The) (NN {SECRET})) (VP (VBD barked) (X))) )\n(S (NP cafe\u0301) (VP ran))\n"
)
BRACKET_QUERY = "( (S (NP (DT A) (NN cat)) (VP (VBD slept) (X))) )"


def decompress_content(data):
    """Return `data` with, for Parquet, its decoded values and its label dictionaries."""
    if not data.startswith(b"PAR1"):
        return data
    file = pq.ParquetFile(pa.BufferReader(data))
    content = [file.read().to_pylist()]
    if "labels" in file.schema_arrow.names:
        file = pq.ParquetFile(pa.BufferReader(data), read_dictionary=["labels.list.element"])
        content += [chunk.values.dictionary.to_pylist() for chunk in file.read()["labels"].chunks]
    return data + repr(content).encode()


def find_files_with_secret(contents):
    return [name for name, data in contents.items() if SECRET.encode() in decompress_content(data)]


def get_paths_by_source(store_directory):
    return read_store_rows(store_directory).groupby("source").path.agg(set).to_dict()


def make_source(directory):
    (directory / "vendor").mkdir(parents=True)
    for path in ("a.py", "b.py", "vendor/c.py"):
        (directory / path).write_text("def f(a):\n    return a\n")
    return directory


@pytest.mark.slow
def test_each_source_keeps_its_path_filters_until_cleared(tmp_path, out, monkeypatch):
    local = make_source(tmp_path / "local")
    repository = make_source(tmp_path / "repository")
    commit_all(repository)
    sources = {"local": local, "git": f"file://{repository}", "new": make_source(tmp_path / "new")}
    treeembed.embed({"local": local}, out, exclude=["a.py"])
    treeembed.embed({"git": sources["git"]}, out, exclude=["b.py"], include_vendored=True)
    with monkeypatch.context() as patch:
        patch.delattr(git, "fetch_checkout")
        assert treeembed.embed(sources, out).run.parsed_files == 2
    assert get_paths_by_source(out) == {
        "local": {"b.py"},
        "git": {"a.py", "vendor/c.py"},
        "new": {"a.py", "b.py"},
    }
    (repository / "vendor/d.py").write_text(SECRET_FUNCTION)
    commit_all(repository)
    assert treeembed.embed(sources, out).run.parsed_files == 1
    assert get_paths_by_source(out)["git"] == {"a.py", "vendor/c.py", "vendor/d.py"}
    treeembed.embed(sources, out, include_vendored=False)
    assert get_paths_by_source(out)["git"] == {"a.py"}
    treeembed.embed({"git": sources["git"]}, out, exclude=[])
    treeembed.embed({"new": sources["new"]}, out, exclude=["b.py"])
    assert get_paths_by_source(out) == {"local": {"b.py"}, "git": {"a.py", "b.py"}, "new": {"a.py"}}


def test_bucket_source_keeps_its_exclude(bucket, out):
    for path in ("a.py", "b.py"):
        connect_object_store(bucket).put(f"input/{path}", SECRET_FUNCTION.encode())
    treeembed.embed(f"{bucket}/input", out, exclude=["a.py"])
    assert treeembed.embed(f"{bucket}/input", out).run.parsed_files == 0
    assert get_paths_by_source(out) == {"input": {"b.py"}}


def test_exclude_applies_to_stale_source_and_persists(project, out, tmp_path):
    (project / "package/secret.py").write_text(SECRET_FUNCTION)
    treeembed.index(project, out)
    project.rename(tmp_path / "unmounted")
    run = treeembed.index(project, out, exclude=["package"]).run
    assert (run.trees, list(run.stale)) == (5, ["project"])
    assert find_files_with_secret(snapshot_directory(out)) == []
    (tmp_path / "unmounted").rename(project)
    run = treeembed.index(project, out).run
    assert (run.trees, run.parsed_files, run.stale) == (5, 0, {})


@pytest.mark.parametrize("removal", ["delete", "exclude", "prune"])
def test_removed_text_is_deleted_and_open_store_keeps_working(project, out, tmp_path, removal):
    other = make_source(tmp_path / "other")
    (other / "secret.py").write_text(SECRET_FUNCTION)
    (other / "secret.jsonl").write_text(SECRET_RECORD)
    open_store = treeembed.index([project, other], out)
    open_store.search([-1, 0])
    assert len(find_files_with_secret(snapshot_directory(out))) == 2
    if removal == "delete":
        for path in other.glob("secret.*"):
            path.unlink()
        treeembed.index([project, other], out)
        assert treeembed.index([project, other], out).run.parsed_files == 0
    elif removal == "exclude":
        treeembed.index([project, other], out, exclude=["secret.*"])
    else:
        treeembed.index(project, out, prune=True)
    assert find_files_with_secret(snapshot_directory(out)) == []
    file_counts = [len(list(out.glob(f"{name}/*"))) for name in ("retired", "ledger", "index")]
    assert file_counts == [0, 1, 1]
    assert open_store.search([-1, 0], 100) == Store(out).search([-1, 0], 100)


@pytest.mark.slow
def test_deleted_text_leaves_bucket_and_caches(project, bucket, tmp_path, monkeypatch):
    def find_cached_secrets(user):
        return find_files_with_secret(snapshot_directory(tmp_path / user))

    treeembed.index(project, bucket)
    (project / "secret.jsonl").write_text(SECRET_RECORD)
    treeembed.index(project, bucket).search([-1, 0])
    with monkeypatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path / "reader"))
        Store(bucket).search([-1, 0])
    assert find_cached_secrets("cache") and find_cached_secrets("reader")
    (project / "secret.jsonl").unlink()
    for _ in range(2):
        treeembed.index(project, bucket)
    storage = ObjectStorage(bucket)
    assert (
        find_files_with_secret({name: storage.read_bytes(name) for name in storage.list_files("")})
        == []
    )
    assert find_cached_secrets("cache") == []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "reader"))
    assert len(Store(bucket)) == 15
    assert find_cached_secrets("reader") == []


def test_bracket_words_are_text_and_not_labels(tmp_path, out):
    (tmp_path / "a.mrg").write_text(BRACKETS)
    (hit,) = treeembed.index(tmp_path / "a.mrg", out).search(BRACKET_QUERY, 1, language="brackets")
    assert hit.edits == 0
    (row,) = read_store_rows(out).query("name == '1'").itertuples()
    nodes = zip(row.labels, row.span_starts, row.span_ends, strict=True)
    words = [row.text[start:end] for label, start, end in nodes if label == "word"]
    assert words == ["The", SECRET, "barked"]
    treeembed.index(tmp_path / "a.mrg", out, text=False)
    assert find_files_with_secret(snapshot_directory(out)) == []


def build_store_with_word_labels(sources, store_directory, monkeypatch, **options):
    """Build a format 1 store with the bracket trees and the reuse keys of the first release."""
    read_nodes, get_fingerprint = brackets._parse_nodes, formats.get_reader_fingerprint

    def read_nodes_with_word_labels(structure, text):
        parents, labels, spans = read_nodes(structure, text)
        labels = [
            brackets.normalize("NFC", text[start:end].decode()) if label == "word" else label
            for label, start, end in zip(labels, spans[::2], spans[1::2], strict=True)
        ]
        return parents, labels, spans

    with monkeypatch.context() as patch:
        patch.setattr(brackets, "_parse_nodes", read_nodes_with_word_labels)
        patch.setattr(
            formats,
            "get_reader_fingerprint",
            lambda *args: get_fingerprint(*args).replace(", 'word'", ""),
        )
        treeembed.index(sources, store_directory, **options)
    manifest_path = store_directory / "manifest.json"
    manifest_path.write_text(
        json.dumps(json.loads(manifest_path.read_text()) | {"format_version": 1})
    )
    assert find_files_with_secret(snapshot_directory(store_directory))


@pytest.mark.parametrize("source_state", ["requested", "omitted", "stale"])
def test_stored_word_labels_are_ignored_by_search_and_removed_by_next_run(
    project, out, tmp_path, monkeypatch, source_state
):
    penn = make_source(tmp_path / "penn")
    (penn / "a.mrg").write_text(BRACKETS)
    build_store_with_word_labels([project, penn], out, monkeypatch, text=False)
    expected_store = treeembed.index([project, penn], tmp_path / "expected", text=False)
    expected_hits = expected_store.search([BRACKET_QUERY, "penn/a.mrg:2"], language="brackets")
    contents = snapshot_directory(out)
    assert Store(out).search([BRACKET_QUERY, "penn/a.mrg:2"], language="brackets") == expected_hits
    assert snapshot_directory(out) == contents

    if source_state != "requested":
        shutil.rmtree(penn)
    sources = [project] if source_state == "omitted" else [project, penn]
    store = treeembed.index(sources, out)
    assert store.run.parsed_files == (1 if source_state == "requested" else 0)
    assert find_files_with_secret(snapshot_directory(out)) == []
    assert_same_store(out, tmp_path / "expected")
    assert store.search([BRACKET_QUERY, "penn/a.mrg:2"], language="brackets") == expected_hits
    contents = snapshot_directory(out)
    treeembed.index(sources, out)
    assert snapshot_directory(out) == contents


def test_no_text_store_does_not_quote_rejected_input(tmp_path, out):
    bad_id = f"{SECRET}'s\ta\t_\t_\t_\t_\t0\troot\t_\t_\n\n"
    bad_head = f"1\ta\t_\t_\t_\t_\t{SECRET}\troot\t_\t_\n\n"
    (tmp_path / "a.conllu").write_text(bad_id + bad_head + generate_treebank(2))
    store = treeembed.index(tmp_path / "a.conllu", out, text=False)
    assert [reject.cause for reject in store.rejected()] == [
        "'...' is not a valid word ID",
        "word 1 has head '...', which is not a valid word ID",
    ]
    assert find_files_with_secret(snapshot_directory(out)) == []


def test_deleted_file_without_trees_leaves_no_reject_cause(project, out):
    (project / "bad.conllu").write_text(f"{SECRET}\ta\t_\t_\t_\t_\t0\troot\t_\t_\n\n")
    assert SECRET in treeembed.embed(project, out).rejected()[0].cause
    (project / "bad.conllu").unlink()
    for _ in range(2):
        treeembed.embed(project, out)
    assert find_files_with_secret(snapshot_directory(out)) == []


def test_clones_ignores_stored_word_labels(tmp_path, out, monkeypatch):
    (tmp_path / "a.mrg").write_text(BRACKETS + BRACKET_QUERY)
    build_store_with_word_labels(tmp_path / "a.mrg", out, monkeypatch, text=False)
    expected_store = treeembed.index(tmp_path / "a.mrg", tmp_path / "expected", text=False)
    (expected_group,) = expected_store.clones(min_nodes=1)
    assert list(Store(out).clones(min_nodes=1)) == [expected_group]
