"""The chunk table's record metadata, and its migration from format 1."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import treeembed
from tests.samples import commit_all, format_jsonl
from treeembed import TreeembedError
from treeembed.common.hashing import compute_checksum
from treeembed.storage.backend import open_storage
from treeembed.store import chunk_table, files, shards


def downgrade_to_format_1(store_directory):
    """Remove the chunk table columns that format 2 added."""
    manifest = json.loads((store_directory / "manifest.json").read_text())
    path = store_directory / manifest["ledger"]["name"]
    pq.write_table(pq.read_table(path).drop_columns(["reject_digests", "record_metadata"]), path)
    manifest["ledger"] |= {
        "bytes": path.stat().st_size,
        "checksum": compute_checksum(path.read_bytes()),
    }
    (store_directory / "manifest.json").write_text(json.dumps(manifest | {"format_version": 1}))


@pytest.fixture
def corpus(tmp_path):
    directory = tmp_path / "corpus"
    directory.mkdir()
    record = {"lang": "python", "code": "def f(a): return a"}
    (directory / "complete.jsonl").write_text(format_jsonl(record))
    (directory / "mixed.jsonl").write_text(
        format_jsonl(record, {"id": "k", "lang": "haskell", "code": "x"})
    )
    (directory / "a.py").write_text("def f(a): return a\n\ndef g(a): return (a + 1\n")
    return directory


@pytest.mark.parametrize(
    ("unit", "is_git", "parsed_file_count"),
    [(None, False, 1), (None, True, 1), ("function", False, 2)],
)
def test_migration_parses_only_chunks_that_lack_metadata(
    corpus, out, tmp_path, unit, is_git, parsed_file_count
):
    commit_all(corpus)
    source = f"git+file://{corpus}" if is_git else corpus
    treeembed.embed(source, out, unit=unit)
    downgrade_to_format_1(out)
    assert len(treeembed.Store(out).clones().unchecked) == 2
    with pytest.raises(TreeembedError, match="re-index"):
        treeembed.clones(out, dedup=True, out=tmp_path / "decisions")

    store = treeembed.embed(source, out)
    assert (store.run.parsed_files, len(store)) == (parsed_file_count, 3)
    assert (store.info().format_version, store.info(verify=True).problems) == (2, [])
    assert store.clones(dedup=True, out=tmp_path / "decisions").unchecked == 2
    migrated_manifest = json.loads((out / "manifest.json").read_text())
    assert treeembed.embed(source, out).run.parsed_files == 0
    # A run without changes only deletes the files retained for the previous generation.
    assert json.loads((out / "manifest.json").read_text()) == migrated_manifest | {"retained": []}


def test_shard_footer_restores_chunk_records(corpus, out):
    treeembed.embed(corpus, out)
    storage = open_storage(str(out))
    (shard_path,) = Path(out, "trees").glob("*.parquet")
    expected = chunk_table.parse_chunk_table(
        files.read_file(storage, files.read_manifest(storage).ledger)
    )
    actual = shards.recover_shard(storage, f"trees/{shard_path.name}").chunk_records
    assert sorted(actual, key=chunk_table.ChunkRecord.get_chunk_id) == expected
    assert expected[-1].record_metadata[0].record_id == "k"
