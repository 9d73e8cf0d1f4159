import os

import pytest
from pyarrow.fs import FileSelector, FileType, S3FileSystem

from treeembed.readers.chunks import ReadOptions
from treeembed.readers.listing import list_source
from treeembed.readers.sources import parse_source
from treeembed.storage.object_storage import ObjectStorage


@pytest.fixture
def client(bucket):
    return S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"])


def list_keys(client, bucket):
    root = bucket.removeprefix("s3://")
    entries = client.get_file_info(FileSelector(root, recursive=True))
    return [entry.path.removeprefix(f"{root}/") for entry in entries if entry.type == FileType.File]


@pytest.mark.parametrize("name", ["a#b", "a?b", "a%20b", "a%2Fb", "100%", "a b", "a+é@[b]"])
def test_special_characters_in_a_store_prefix_are_literal(bucket, client, name):
    storage = ObjectStorage(f"{bucket}/{name}/st")
    storage.write_bytes("staging/file", b"content")
    storage.move_file("staging/file", "trees/file")
    assert list_keys(client, bucket) == [f"{name}/st/trees/file"]
    assert list(storage.list_files("trees")) == ["trees/file"]
    assert storage.open_file("trees/file").read() == b"content"
    assert ObjectStorage(f"{bucket}/a").is_empty()
    storage.delete_file("trees/file")
    assert storage.is_empty()


@pytest.mark.parametrize("prefix", ["a/../b", "a//b"])
def test_prefix_is_not_normalized_into_another(bucket, prefix):
    with pytest.raises(OSError, match="invalid bucket prefix"):
        ObjectStorage(f"{bucket}/{prefix}").write_bytes("file", b"content")


def test_bucket_source_reads_its_literal_prefix_and_counts_skipped_objects(bucket, client):
    names = ["a#%20 .jsonl", "b.jsonl.lz4", "c.csv.gz", "vendor/d.py", "st/.treeembed", "st/e.py"]
    for key in ["a/other.py", *(f"a#b %41/{name}" for name in names)]:
        with client.open_output_stream(f"{bucket.removeprefix('s3://')}/{key}", None) as stream:
            stream.write(b"content")
    with list_source(parse_source(f"{bucket}/a#b %41"), ReadOptions()) as listing:
        assert [(file.path, file.open().read()) for file in listing.files] == [
            (names[0], b"content")
        ]
    assert listing.skipped == {
        "files of type .jsonl.lz4": 1,
        "files of type .csv.gz": 1,
        "vendored folders": 1,
        "stores": 1,
    }
