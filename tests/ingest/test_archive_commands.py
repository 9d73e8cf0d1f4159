import json
import zipfile

import pytest

import treeembed
from tests.archive_samples import RELEASE, write_archive, write_files
from tests.samples import (
    assert_same_store,
    commit_all,
    format_function,
    generate_python_module,
    generate_statements,
    generate_treebank,
    read_store_rows,
    snapshot_directory,
)
from treeembed import TreeembedError
from treeembed.storage.object_storage import ObjectStorage

pytestmark = pytest.mark.slow
parametrize_archive_types = pytest.mark.parametrize("suffix", [".zip", ".tgz"])
FUNCTION = format_function("total", generate_statements(1)).encode()


def run_embed(inputs, out, **options):
    return treeembed.embed(inputs, out, progress=False, **options).run


@parametrize_archive_types
def test_update_parses_only_changed_members(tmp_path, out, suffix, small_chunks):
    archive = write_archive(tmp_path / f"ud{suffix}", RELEASE)
    assert run_embed(f"ud={archive}", out).trees == 167
    assert run_embed(f"ud={archive}", out).parsed_files == 0
    members = dict(reversed(RELEASE.items()))
    members["ud/UD_A/a-dev.conllu"] = generate_treebank(5, seed=9).encode()
    del members["ud/UD_B/b-test.conllu"]
    run = run_embed(f"ud={write_archive(archive, members)}", out)
    assert (run.parsed_files, run.unchanged_files, run.removed_files) == (1, 2, 1)
    run_embed(write_files(tmp_path / "ud", members), tmp_path / "expected.store")
    assert_same_store(out, tmp_path / "expected.store")
    assert treeembed.Store(out).info(verify=True).problems == []


@pytest.mark.parametrize("selection", ["a.tgz", "*.tgz"])
def test_truncated_archive_keeps_its_trees_and_obeys_new_exclusions(tmp_path, out, selection):
    archive = write_archive(tmp_path / "downloads/a.tgz", RELEASE)
    argument = f"ud={archive.parent}/{selection}"
    run_embed(argument, out)
    archive.write_bytes(archive.read_bytes()[:-50])
    run = run_embed(argument, out)
    assert run.trees == 167
    assert "invalid gzip data: the file is truncated" in run.stale["ud"]
    assert run_embed(argument, out, exclude="UD_A/").trees == 74


@pytest.mark.parametrize("max_buffered_bytes", [0, 1 << 20])
def test_corrupt_zip_member_is_read_after_repair(tmp_path, out, monkeypatch, max_buffered_bytes):
    monkeypatch.setattr("treeembed.loading.scanning._MAX_BUFFERED_FILE_BYTES", max_buffered_bytes)
    members = {"a.mrg": b"(S (NP Cats) (VP eat))" + b"\n" * 50_000, "b.mrg": b"(S (NP Dogs))"}
    archive = write_archive(tmp_path / "a.zip", members, zipfile.ZIP_STORED)
    data = archive.read_bytes()
    archive.write_bytes(data.replace(b"Cats", bytes(4)))
    (reject,) = run_embed(archive, out).rejected
    assert (reject.path, "CRC-32" in reject.cause) == ("a.mrg", True)
    archive.write_bytes(data)
    run = run_embed(archive, out)
    assert (run.trees, run.rejected) == (2, [])


def test_exclude_and_no_text_apply_to_stored_members(tmp_path, out):
    archive = write_archive(tmp_path / "p.zip", {"a.py": FUNCTION, "private/b.py": FUNCTION})
    assert run_embed(archive, out).trees == 2
    assert run_embed(archive, out, exclude="private/", text=False).trees == 1
    assert read_store_rows(out, "path, text").values.tolist() == [["a.py", None]]
    assert not any(b"private/b.py" in data for data in snapshot_directory(out).values())


def test_search_resolves_member_paths(tmp_path, out):
    members = {f"p/{seed}.py": generate_python_module(3, seed).encode() for seed in range(2)}
    archive = write_archive(tmp_path / "p.tgz", members)
    store = treeembed.index(archive, out, progress=False)
    expected = store.search("p/1.py:1")
    assert store.search("p.tgz/p/1.py:1") == expected
    assert store.search(f"{archive}/p/1.py:1") == expected


def test_clones_does_not_map_members_to_the_enclosing_checkout(tmp_path, run_cli):
    write_files(tmp_path, {"src/a.py": FUNCTION})
    write_archive(tmp_path / "p.zip", {"src/a.py": FUNCTION, "src/b.py": FUNCTION})
    commit_all(tmp_path)
    assert not treeembed.clones(tmp_path, progress=False)
    _, report, _ = run_cli("clones", "p.zip", "p.zip/src", "--format", "sarif")
    (result,) = json.loads(report)["runs"][0]["results"]
    locations = [
        location["physicalLocation"]["artifactLocation"]
        for location in result["locations"] + result["relatedLocations"]
    ]
    assert sorted(locations, key=str) == [
        {"uri": path, "uriBaseId": "p.zip"} for path in ("src/a.py", "src/b.py")
    ]
    for argument in ("p.zip", "*.zip"):
        with pytest.raises(TreeembedError, match="members of an archive"):
            treeembed.clones(argument, changed_since="HEAD", progress=False)


def test_compare_splits_a_release_into_treebanks(tmp_path):
    archive = write_archive(tmp_path / "ud.tgz", RELEASE)
    by_directory = treeembed.compare(archive / "ud", by="directory", progress=False)
    by_input = treeembed.compare([f"{archive}/*/UD_A", f"{archive}/*/UD_B"], progress=False)
    assert list(by_directory.names) == list(by_input.names) == ["UD_A", "UD_B"]


@pytest.mark.slow
def test_compare_parses_raw_text_members(tmp_path, spacy_model):
    members = {"b/1.txt": b"Owls hunt mice.\r\n\r\n" * 30, "a/1.txt": b"It rains.\n\n" * 20}
    archive = write_archive(tmp_path / "texts.tgz", members)
    parser = f"spacy:{spacy_model}"
    result = treeembed.compare(archive, by="directory", parser=parser, progress=False)
    assert [(tree_set.name, tree_set.trees) for tree_set in result.sets] == [("a", 20), ("b", 30)]


@parametrize_archive_types
def test_archive_is_read_from_object_storage(tmp_path, bucket, out, suffix):
    archive = write_archive(tmp_path / f"ud{suffix}", RELEASE)
    ObjectStorage(bucket).write_bytes(archive.name, archive.read_bytes())
    assert run_embed(f"{bucket}/{archive.name}", out).trees == 167
    assert run_embed(f"{bucket}/{archive.name}", out).parsed_files == 0
    for selection in (f"{archive.name}/ud/UD_B", f"{archive.name}/*/UD_B", f"*{suffix}/*/UD_B"):
        assert len(treeembed.read(f"{bucket}/{selection}")) == 74
    with pytest.raises(TreeembedError, match="read only if named"):
        treeembed.read(bucket)


@pytest.mark.xdist_group("ray_session")
def test_ray_engine_matches_local_engine(tmp_path, out, small_chunks):
    archives = [write_archive(tmp_path / name, RELEASE) for name in ("a.zip", "b.tgz")]
    assert run_embed(archives, out, engine="ray").engine == "ray"
    run_embed(archives, tmp_path / "expected.store")
    assert_same_store(out, tmp_path / "expected.store")
