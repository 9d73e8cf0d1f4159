"""Builders of sample archives."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pyarrow as pa

from tests.samples import generate_treebank

TAR_COMPRESSORS = {
    ".tar": bytes,
    ".tgz": gzip.compress,
    ".tar.bz2": bz2.compress,
    ".tar.xz": lambda data: lzma.compress(data, preset=0),
    ".tar.zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
RELEASE = {
    "ud/UD_B/b-test.conllu": generate_treebank(4, seed=1).encode(),
    "ud/UD_A/a-train.conllu.gz": gzip.compress(generate_treebank(90, seed=2).encode()),
    "ud/UD_A/README.md": b"# A",
    "ud/UD_A/not-to-release/a.conllu": generate_treebank(2).encode(),
    "ud/UD_B/b-dev.conllu": generate_treebank(70, seed=3).encode(),
    "ud/UD_A/a-dev.conllu": generate_treebank(3, seed=4).encode(),
}


def build_tar(members):
    """A member's content is its bytes, or the attributes of its header."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in members:
            header = tarfile.TarInfo(name)
            if isinstance(content, dict):
                for attribute, value in content.items():
                    setattr(header, attribute, value)
                content = b""
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return stream.getvalue()


def write_archive(path, members, method=zipfile.ZIP_DEFLATED):
    members = members.items() if isinstance(members, dict) else members
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", method) as archive:
            for name, content in members:
                archive.writestr(name, content)
    else:
        path.write_bytes(TAR_COMPRESSORS["".join(path.suffixes)](build_tar(members)))
    return path


def write_files(directory, files):
    for path, content in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(content)
    return directory
