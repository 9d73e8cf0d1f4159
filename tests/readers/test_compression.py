import bz2
import gzip
import io
import lzma
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.samples import format_jsonl, generate_python_module, generate_treebank
from treeembed.readers import compression, formats
from treeembed.readers.chunks import ReadOptions

COMPRESSORS = {
    ".gz": gzip.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    ".xz": lambda data: lzma.compress(data, preset=0),
    ".bz2": bz2.compress,
}
RECORD = {"code": "def f(x):\n    return x\n", "language": "python"}


def build_parquet(**options):
    stream = io.BytesIO()
    pq.write_table(pa.Table.from_pylist([RECORD] * 3), stream, **options)
    return stream.getvalue()


CONTENTS = {
    "a.conllu": generate_treebank(20).encode(),
    "a.py": generate_python_module(3).encode(),
    "a.jsonl": format_jsonl(RECORD, RECORD).encode(),
    "a.mrg": b"(S (NP Dogs) (VP bark))\n",
    "a.parquet": build_parquet(),
}


def split_file(path, data):
    chunks = formats.split_into_chunks(io.BytesIO(data), path, ReadOptions(), is_named=True)
    return [
        (chunk.content, len(chunk.records), [reject.cause for reject in chunk.rejects])
        for chunk in chunks
    ]


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("path", CONTENTS)
def test_compressed_file_yields_the_same_chunks(path, suffix):
    expected = split_file(path, CONTENTS[path])
    assert expected[0][0] or expected[0][1]
    assert split_file(path + suffix.upper(), COMPRESSORS[suffix](CONTENTS[path])) == expected


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("padding", [b"", bytes(512)])
@pytest.mark.parametrize("block_bytes", [7, 1 << 17])
def test_concatenated_streams_are_all_read(suffix, padding, block_bytes, monkeypatch):
    monkeypatch.setattr(compression, "_INPUT_BLOCK_BYTES", block_bytes)
    parts = [b"a" * 2 * compression.BLOCK_BYTES, b"", CONTENTS["a.conllu"]]
    data = b"".join(COMPRESSORS[suffix](part) + padding for part in parts)
    stream = compression.open_decompressed(io.BytesIO(data), compression.CODECS_BY_SUFFIX[suffix])
    assert stream.read() == b"".join(parts)


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("path", CONTENTS)
def test_truncated_or_corrupt_data_is_rejected(path, suffix):
    data = COMPRESSORS[suffix](CONTENTS[path])
    prefix = f"invalid {compression.CODECS_BY_SUFFIX[suffix].name} data: "
    for truncated in (data[:-3], data + data[:20]):
        assert split_file(path + suffix, truncated)[-1][2] == [f"{prefix}the file is truncated"]
    for corrupt in (b"<html>Not found</html>", data + b"x" + data[1:]):
        assert split_file(path + suffix, corrupt)[-1][2][0].startswith(prefix)


def test_zstd_frame_with_2_gib_window_is_read():
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    data = compressor.compress(CONTENTS["a.jsonl"]) + compressor.flush()
    with pytest.raises(zstd.ZstdError, match="too much memory"):
        zstd.decompress(data)
    skippable_frame = b"\x50\x2a\x4d\x18\x04\0\0\0size"
    assert split_file("a.jsonl.zst", skippable_frame + data) == [(b"", 2, [])]


@pytest.mark.parametrize("path", ["a.gz.parquet", "a.parquet.gz", "a.parquet.gzip"])
def test_parquet_named_after_its_page_codec_is_read(path):
    assert split_file(path, build_parquet(compression="gzip")) == [(b"", 3, [])]


def test_expansion_beyond_the_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(compression, "EXPANSION_ALLOWANCE_BYTES", 1000)
    data = b"#" * (2 << 20)
    assert "expansion limit" in split_file("a.py.bz2", bz2.compress(data))[-1][2][0]
    assert split_file("a.py.gz", gzip.compress(data))[-1][2] == []
