import errno
import itertools
import json
import shutil

import pytest

import treeembed
from benchmarks.kills import kill_and_rerun
from tests.samples import (
    assert_same_store,
    generate_python_module,
    generate_treebank,
    read_store_rows,
    snapshot_directory,
)
from treeembed import Store, TreeembedError
from treeembed.storage.backend import LocalStorage


class SimulatedKill(BaseException):
    """Simulates process termination: no later change reaches the disk."""


def write_project(directory):
    (directory / "package").mkdir(parents=True)
    for seed, path in enumerate(["main.py", "package/a.py", "package/b.py"]):
        (directory / path).write_text(generate_python_module(5, seed=seed))


def inject_storage_failure(first_failing_step, error, patch):
    """Raise `error` from every storage mutation whose index is at least `first_failing_step`."""
    steps = itertools.count()

    def wrap_method(method):
        def call_or_fail(*arguments):
            if next(steps) >= first_failing_step:
                raise error
            return method(*arguments)

        return call_or_fail

    for method in (
        LocalStorage.write_bytes,
        LocalStorage.import_file,
        LocalStorage.move_file,
        LocalStorage.delete_file,
    ):
        patch.setattr(LocalStorage, method.__name__, wrap_method(method))


@pytest.fixture(scope="module")
def prebuilt_directory(tmp_path_factory):
    """A read-only template with `project/` and its indexed store, `store/`."""
    directory = tmp_path_factory.mktemp("prebuilt")
    write_project(directory / "project")
    treeembed.index(directory / "project", directory / "store")
    return directory


@pytest.fixture
def shared_project(prebuilt_directory):
    """The source of `store_directory`. Tests must not modify it."""
    return prebuilt_directory / "project"


@pytest.fixture
def store_directory(prebuilt_directory, tmp_path):
    """A writable copy of the prebuilt store."""
    return shutil.copytree(prebuilt_directory / "store", tmp_path / "copy.store")


@pytest.mark.slow
@pytest.mark.parametrize(
    "error", [SimulatedKill(), OSError(errno.ENOSPC, "No space left on device")]
)
def test_interrupted_update_leaves_previous_or_new_generation(
    project, tmp_path, monkeypatch, error
):
    previous_store = tmp_path / "old"
    expected_store = tmp_path / "new"
    query = generate_python_module(1)
    for count in (4, 5):
        (project / "main.py").write_text(generate_python_module(count))
        treeembed.index(project, previous_store)
    (project / "main.py").write_text(generate_python_module(8))
    treeembed.index(project, expected_store)
    tree_counts = set()
    for step in itertools.count():
        out = shutil.copytree(previous_store, tmp_path / "out")
        with monkeypatch.context() as patch:
            inject_storage_failure(step, error, patch)
            try:
                treeembed.index(project, out)
                break
            except type(error):
                pass
        assert Store(out).info(verify=True).problems == []
        tree_counts.add(len(Store(out).search(query, 100, language="python")))
        assert treeembed.index(project, out).run.embedded == (0 if step else 8)
        assert_same_store(out, expected_store)
        assert not list(out.glob("staging/*"))
        shutil.rmtree(out)
    assert tree_counts == {15, 18}


def test_first_run_resumes_within_large_file(tmp_path, out, monkeypatch, small_chunks):
    (tmp_path / "a.conllu").write_text(generate_treebank(400) * 2)
    with monkeypatch.context() as patch, pytest.raises(SimulatedKill):
        inject_storage_failure(5, SimulatedKill(), patch)
        treeembed.index(tmp_path / "a.conllu", out)
    assert 0 < treeembed.index(tmp_path / "a.conllu", out).run.embedded < 700
    treeembed.index(tmp_path / "a.conllu", tmp_path / "fresh")
    assert_same_store(out, tmp_path / "fresh")


@pytest.mark.slow
def test_rerun_after_kill_writes_each_tree_once(tmp_path):
    """Process kills on Ray are covered by the tests of submitted jobs."""
    outcomes = list(kill_and_rerun(tmp_path, "local", 2, sentence_count=20_000))
    assert [outcome.is_recovered for outcome in outcomes] == [True] * 2


@pytest.mark.parametrize(
    "pattern",
    ["trees/*", "index/*/vectors.faiss", "index/*/labels", "ledger/*", "models/*/*.safetensors"],
)
@pytest.mark.parametrize("corruption", ["flip", "remove"])
def test_verify_detects_corruption_and_update_repairs_it(
    shared_project, store_directory, prebuilt_directory, pattern, corruption
):
    (file,) = store_directory.glob(pattern)
    if corruption == "flip":
        data = bytearray(file.read_bytes())
        data[len(data) // 2] ^= 1
        file.write_bytes(data)
    else:
        file.unlink()
    (problem,) = Store(store_directory).info(verify=True).problems
    assert file.name in problem
    assert treeembed.index(shared_project, store_directory).info(verify=True).problems == []
    assert_same_store(store_directory, prebuilt_directory / "store")


@pytest.mark.parametrize("pattern", ["trees/*", "index/*/labels", "index/*/vectors.faiss"])
def test_search_of_corrupt_store_reports_remedy(store_directory, pattern):
    (file,) = store_directory.glob(pattern)
    file.write_bytes(bytes(file.stat().st_size))
    with pytest.raises(TreeembedError, match="is corrupt; index its sources again"):
        Store(store_directory).search([-1, 0])


def test_lost_or_restored_manifest_loses_no_source(project, out, tmp_path):
    (tmp_path / "b.conllu").write_text(generate_treebank(2))
    sources, manifest = [project, tmp_path / "b.conllu"], out / "manifest.json"
    treeembed.index(sources, out)
    manifest.unlink()
    with pytest.raises(TreeembedError, match="lost its manifest"):
        treeembed.index(project, out)
    assert treeembed.index(sources, out).run.embedded == 0
    saved_manifest = manifest.read_bytes()
    treeembed.index(project, out, prune=True)
    manifest.write_bytes(saved_manifest)
    assert len(treeembed.index(sources, out)) == len(read_store_rows(out)) == 17


@pytest.mark.parametrize("patterns", [["trees/*"], ["trees/*", "ledger/*"]])
def test_lost_shard_marks_omitted_source_stale(shared_project, store_directory, tmp_path, patterns):
    for pattern in patterns:
        next(store_directory.glob(pattern)).unlink()
    (tmp_path / "b.conllu").write_text(generate_treebank(2))
    assert list(treeembed.index(tmp_path / "b.conllu", store_directory).run.stale) == ["project"]
    store = treeembed.index(shared_project, store_directory)
    assert (len(store), store.run.stale) == (17, {})


def test_index_rejects_second_writer(shared_project, store_directory):
    with (
        LocalStorage(str(store_directory)).acquire_lock(),
        pytest.raises(TreeembedError, match="another run is writing"),
    ):
        treeembed.index(shared_project, store_directory)


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("notes.txt", "contains other files"),
        ("manifest.json", "is not a store"),
        ("trees/user.parquet", "contains other files"),
    ],
)
def test_index_rejects_directory_with_unrelated_files(project, out, name, expected_message):
    (out / "trees").mkdir(parents=True)
    (out / name).write_text("{}")
    with pytest.raises(TreeembedError, match=expected_message):
        treeembed.index(project, out)
    assert snapshot_directory(out) == {out / name: b"{}"}


def test_update_preserves_user_file_in_store(project, out):
    treeembed.index(project, out)
    (out / "index/notes.txt").write_text("user data")
    for count in (1, 2, 3):
        (project / "main.py").write_text(generate_python_module(count))
        treeembed.index(project, out)
    assert (out / "index/notes.txt").read_text() == "user data"
    assert len(list(out.glob("index/*/keys"))) == 2
    assert len(read_store_rows(out)) == 13


def test_newer_format_version_is_rejected(shared_project, store_directory):
    manifest = store_directory / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    for operation in (
        lambda: Store(store_directory),
        lambda: treeembed.embed(shared_project, store_directory),
    ):
        with pytest.raises(TreeembedError, match="upgrade treeembed"):
            operation()
