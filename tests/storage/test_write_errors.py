import contextlib
import os
import resource
import shutil
import sys

import pytest

import treeembed
from treeembed import Store
from treeembed.common.disk import make_partial_path
from treeembed.storage import outputs
from treeembed.storage.backend import LocalStorage
from treeembed.storage.object_storage import ObjectStorage


@contextlib.contextmanager
def limit_file_size(max_bytes):
    """Make the kernel fail a `write` past `max_bytes`. As on a full disk, it names no file."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_failed_store_and_index_writes_name_their_path(project, out):
    treeembed.embed(project, out)
    with pytest.raises(OSError, match=f"{out}/staging'"), limit_file_size(100):
        treeembed.index(project, out, progress=False)
    (project / "main.py").write_text("def f(a):\n    return a\n")
    with pytest.raises(OSError, match=rf"{out}/staging/.*\.parquet"), limit_file_size(100):
        treeembed.embed(project, out, progress=False)
    assert Store(out).info(verify=True).problems == []


def test_failed_cache_write_names_its_path(bucket, tmp_path):
    storage = ObjectStorage(bucket)
    storage.write_bytes("index/a/keys", bytes(1000))
    with pytest.raises(OSError, match=f"{tmp_path}/cache/.*/keys"), limit_file_size(100):
        storage.get_local_path("index/a/keys")


def test_failed_output_write_names_its_path_and_keeps_previous_content(tmp_path):
    path = tmp_path / "report.html"
    path.write_bytes(b"previous")
    with pytest.raises(OSError, match=str(path)), limit_file_size(100):
        outputs.write_output(str(path), bytes(1000))
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"previous")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_full_device_error_names_its_path():
    with pytest.raises(OSError, match="No space left on device: '/dev/full'"):
        outputs.write_output("/dev/full", b"content")


def test_failed_model_save_leaves_no_truncated_file(out):
    forest = treeembed.Forest.from_parents([[-1, 0, 0], [-1, 0, 1]])
    learner = treeembed.Learner({"a": forest}, steps=1, width=16, layers=1)
    with pytest.raises(OSError, match=f"{out}/model.safetensors"), limit_file_size(100):
        learner.save(out)
    assert list(out.iterdir()) == []


def test_partial_file_of_killed_writer_does_not_block_output_directory(tmp_path):
    make_partial_path(tmp_path / "plan.json").touch()
    assert LocalStorage(str(tmp_path)).is_empty()


@pytest.mark.skipif(sys.platform != "linux", reason="the file system requires UTF-8 names")
def test_store_path_need_not_be_utf8(project, tmp_path):
    store_directory = tmp_path / os.fsdecode(b"caf\xe9.store")
    treeembed.index(project, store_directory)
    shutil.copy(project / "main.py", project / "copy.py")
    store = treeembed.index(project, store_directory)
    assert [hit.edits for hit in store.search("main.py:1", 2, candidates=3)] == [0, 0]
    assert store.info(verify=True).problems == []


def test_train_rejects_output_directory_that_is_not_utf8(project, tmp_path):
    with pytest.raises(treeembed.TreeembedError, match="is not valid UTF-8"):
        treeembed.train(project, tmp_path / os.fsdecode(b"caf\xe9"))
