import shutil

import pytest

import treeembed
from tests.samples import (
    assert_same_store,
    generate_python_module,
    generate_treebank,
)
from treeembed import Store, TreeembedError
from treeembed.storage import object_storage
from treeembed.storage.object_client import ObjectFile, connect_object_store
from treeembed.storage.object_storage import ObjectStorage


@pytest.fixture(autouse=True)
def shorten_leases(monkeypatch):
    monkeypatch.setattr(object_storage, "RENEW_SECONDS", 0.2)
    monkeypatch.setattr(object_storage, "LEASE_TTL_SECONDS", 3.0)


def download_shards(url, directory):
    shutil.rmtree(directory, ignore_errors=True)
    (directory / "trees").mkdir(parents=True)
    for name in ObjectStorage(url).list_files("trees"):
        (directory / name).write_bytes(ObjectStorage(url).read_bytes(name))
    return directory


@pytest.mark.slow
def test_s3_store_matches_local_store_after_updates(project, bucket, out, tmp_path):
    for count in (5, 7, 2):
        (project / "main.py").write_text(generate_python_module(count))
        remote = treeembed.index(project, bucket)
        local = treeembed.index(project, out)
        assert remote.run.embedded == local.run.embedded
        assert_same_store(download_shards(bucket, tmp_path / "copy"), out)
        assert remote.search("main.py:1") == local.search("main.py:1")
    assert remote.info(verify=True).problems == []
    assert len(list(tmp_path.glob("cache/treeembed/*/index/*"))) == 1


@pytest.mark.slow
def test_search_caches_index_and_fetches_few_rows(bucket, tmp_path, monkeypatch):
    (tmp_path / "a.conllu").write_text(generate_treebank(15_000))
    treeembed.index(tmp_path / "a.conllu", bucket).search([-1, 0], 1)
    storage = ObjectStorage(bucket)
    shard_bytes = sum(len(storage.read_bytes(name)) for name in storage.list_files("trees"))
    for name in storage.list_files("index"):
        storage.delete_file(name)
    read_sizes = []
    original_readinto = ObjectFile.readinto

    def record_read_size(file, buffer):
        read_sizes.append(original_readinto(file, buffer))
        return read_sizes[-1]

    monkeypatch.setattr(ObjectFile, "readinto", record_read_size)
    assert Store(bucket).search(generate_treebank(1), 1)[0].match.name == "s0-0"
    assert 0 < sum(read_sizes) < shard_bytes / 10


def test_corrupt_object_is_detected_and_repaired(project, bucket):
    treeembed.index(project, bucket)
    storage = ObjectStorage(bucket)
    (name,) = storage.list_files("trees")
    storage.write_bytes(name, storage.read_bytes(name)[::-1])
    assert Store(bucket).info(verify=True).problems == [f"{name} is corrupt"]
    store = treeembed.index(project, bucket)
    assert (len(store), store.info(verify=True).problems) == (15, [])


@pytest.mark.slow
def test_lease_blocks_other_writers_until_it_expires(project, bucket):
    treeembed.index(project, bucket)
    with (
        ObjectStorage(bucket).acquire_lock(),
        pytest.raises(TreeembedError, match="another run is writing"),
    ):
        treeembed.index(project, bucket)
    connect_object_store(bucket).put("writer.lock", b"expired token")
    assert len(treeembed.index(project, bucket)) == 15


def test_commit_fails_after_lease_is_lost(project, bucket):
    treeembed.index(project, bucket)
    for name, data in (
        ("manifest.json", ObjectStorage(bucket).read_bytes("manifest.json") + b" "),
        ("writer.lock", b"other"),
    ):
        with ObjectStorage(bucket).acquire_lock() as lease:
            connect_object_store(bucket).put(name, data)
            with pytest.raises(TreeembedError, match="another run acquired it"):
                lease.commit_manifest(b"late")
        assert len(Store(bucket)) == 15


def test_index_rejects_prefix_with_unrelated_objects(project, bucket):
    connect_object_store(bucket).put("notes.txt", b"user data")
    with pytest.raises(TreeembedError, match="contains other files"):
        treeembed.index(project, bucket)
    assert list(ObjectStorage(bucket).list_files("")) == ["notes.txt"]


def test_bucket_source_detects_changes_by_etag(project, bucket, out, tmp_path, monkeypatch):
    (project / "a.conllu").write_text(generate_treebank(9))
    for file in project.rglob("*.*"):
        connect_object_store(bucket).put(f"project/{file.relative_to(project)}", file)
    connect_object_store(bucket).put("project/vendor/v.py", generate_python_module(1).encode())
    treeembed.index(f"{bucket}/project", out)
    treeembed.index(project, tmp_path / "fresh")
    assert_same_store(out, tmp_path / "fresh")
    with monkeypatch.context() as patch:
        patch.delattr(ObjectFile, "readinto")
        assert treeembed.index(f"{bucket}/project", out).run.unchanged_files == 4
    connect_object_store(bucket).put("project/main.py", generate_python_module(1).encode())
    assert treeembed.index(f"{bucket}/project", out).run.parsed_files == 1
    inputs = [f"{bucket}/project/a.conllu", f"{bucket}/*/package/a.py"]
    assert len(treeembed.embed(inputs, tmp_path / "subset")) == 14
