import bz2
import gzip
import io
import json
import shlex
import stat
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import treeembed
from tests.archive_samples import RELEASE, TAR_COMPRESSORS, build_tar, write_archive, write_files
from tests.samples import commit_all, generate_python_module, generate_treebank
from treeembed import TreeembedError
from treeembed.loading import planning
from treeembed.loading.scanning import ScanSettings, scan_task
from treeembed.loading.treebank import read_treebank
from treeembed.readers import archive_members, compression, tar_archives
from treeembed.readers.chunks import ReadOptions
from treeembed.readers.filters import ARCHIVES_REASON
from treeembed.readers.input_files import FileOpener, sort_for_reading
from treeembed.readers.listing import list_source
from treeembed.readers.sources import parse_source, parse_sources

CODE = generate_python_module(1).encode()
parametrize_archive_types = pytest.mark.parametrize("suffix", [".zip", ".tgz"])


def read_source(argument, **options):
    """Return the content of each listed file by path, and the skipped counts."""
    source = parse_source(str(argument))
    with list_source(source, ReadOptions(**options)) as listing, FileOpener() as opener:
        contents = {}
        for file in sort_for_reading(listing.files):
            with opener.open_file(file) as stream:
                contents[file.path] = stream.read()
        return contents, dict(listing.skipped)


def list_tree_locations(trees):
    return [(tree.path, tree.name, tree.start_line, tree.size) for tree in trees]


@pytest.mark.parametrize("suffix", [".zip", *TAR_COMPRESSORS])
def test_archive_matches_its_unpacked_directory(tmp_path, suffix, small_chunks):
    archive = write_archive(tmp_path / f"release{suffix}", RELEASE)
    directory = write_files(tmp_path / "release", RELEASE)
    assert read_source(archive) == read_source(directory)
    assert read_source(archive)[1] == {"files of type .md": 1, "not-to-release directories": 1}
    actual, expected = read_treebank(archive), read_treebank(directory)
    assert len(actual.sentences) == 167
    assert list_tree_locations(actual.sentences) == list_tree_locations(expected.sentences)
    assert (actual.forms, actual.heads.tolist()) == (expected.forms, expected.heads.tolist())


@parametrize_archive_types
@pytest.mark.parametrize(
    ("selection", "name", "file_count"),
    [
        ("ud/UD_A", "UD_A", 2),
        ("ud/UD_A/", "UD_A", 2),
        ("*/UD_A", "UD_A", 2),
        ("*/UD_B/*-dev.conllu", "UD_B", 1),
        ("**/*-dev.conllu", None, 2),
        ("ud/UD_B/b-dev.conllu", "b-dev.conllu", 1),
        ("ud/UD_A/not-to-release", "not-to-release", 1),
        ("*/*/not-to-release/*", "not-to-release", 1),
    ],
)
def test_selection_matches_that_in_a_directory(tmp_path, suffix, selection, name, file_count):
    archive = write_archive(tmp_path / f"release[1]{suffix}", RELEASE)
    directory = write_files(tmp_path / "release", RELEASE)
    contents, skipped = read_source(f"{archive}/{selection}")
    assert (contents, skipped) == read_source(f"{directory}/{selection}")
    assert len(contents) == file_count
    assert parse_source(f"{archive}/{selection}").name == (name or archive.name)


@pytest.mark.parametrize("selection", ["UD_A", "UD_*", "ud/UD", "../outside.py"])
def test_empty_selection_is_an_error(tmp_path, selection):
    archive = write_archive(tmp_path / "release.zip", RELEASE)
    with pytest.raises(TreeembedError, match=r"top level has ud/|no such file"):
        treeembed.read(f"{archive}/{selection}")


@parametrize_archive_types
def test_filters_apply_to_members(tmp_path, suffix):
    paths = ["a.py", "tests/t.py", "vendor/v.py", "._a.py", "__MACOSX/p/._a.py", "a.min.js"]
    paths += ["env/lib/e.py", "env/pyvenv.cfg", "store/s.py", "store/.treeembed", ".git/h.py"]
    files = {f"p/{path}": CODE for path in paths}
    archive = write_archive(tmp_path / f"p{suffix}", files)
    del files["p/.git/h.py"]
    directory = write_files(tmp_path / "unpacked", files)
    for options in ({"exclude": ("tests/",)}, {"vendored": True}):
        assert read_source(archive, **options) == read_source(directory, **options)
    assert list(read_source(archive, exclude=("tests/",))[0]) == ["p/a.py"]


@parametrize_archive_types
@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_unsafe_paths_are_skipped_and_the_last_duplicate_wins(tmp_path, suffix):
    unsafe_names = ["/a.py", "../a.py", "b/../a.py", "C:/a.py", f"{'d/' * 600}a.py"]
    members = [("a.py", b"old"), ("a.py", b"older"), ("././a.py", CODE), ("b//c.py", CODE)]
    members += [(name, b"unsafe") for name in unsafe_names]
    assert read_source(write_archive(tmp_path / f"a{suffix}", members)) == (
        {"a.py": CODE, "b/c.py": CODE},
        {"unsafe archive paths": 5, "duplicate archive members": 2},
    )


def test_links_and_devices_are_skipped(tmp_path):
    members = {
        "a.py": CODE,
        "hard.py": {"type": tarfile.LNKTYPE, "linkname": "a.py"},
        "soft.py": {"type": tarfile.SYMTYPE, "linkname": "../outside.py"},
        "device.py": {"type": tarfile.CHRTYPE},
        "directory.py": {"type": tarfile.DIRTYPE},
    }
    archive = write_archive(tmp_path / "a.tar", members)
    assert read_source(archive) == ({"a.py": CODE}, {"links": 2, "special files": 1})
    with pytest.raises(TreeembedError, match="links in an archive are not read"):
        read_source(archive / "soft.py")
    link = zipfile.ZipInfo("soft.py")
    link.create_system = 3
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    assert read_source(write_archive(tmp_path / "a.zip", {link: "a.py"})) == ({}, {"links": 1})


def test_member_names_in_any_encoding_are_valid_paths(tmp_path):
    archive = write_archive(tmp_path / "a.tgz", {"caf\udce9.py": CODE, "naïve.py": CODE})
    assert list(read_source(archive)[0]) == ["caf\\xe9.py", "naïve.py"]
    names = ["cafX.py", "naYYve.py", "é.py", "src\\a.py", "..\\a.py", "ZZ.py"]
    archive = write_archive(tmp_path / "a.zip", dict.fromkeys(names, CODE))
    data = archive.read_bytes().replace(b"cafX", b"caf\xe9").replace(b"naYY", "naï".encode())
    archive.write_bytes(data.replace(b"ZZ.py", "能.py".encode("shift_jis")))
    expected_paths = ["caf\\xe9.py", "naïve.py", "é.py", "src/a.py", "\\x94\\.py"]
    assert list(read_source(archive)[0]) == expected_paths


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_zip_compression_methods_are_read(tmp_path, method):
    members = {"a.py": CODE * 100, "empty.py": b""}
    assert read_source(write_archive(tmp_path / "a.zip", members, method))[0] == members


def test_encrypted_member_is_rejected_alone(tmp_path):
    archive = write_archive(tmp_path / "a.zip", RELEASE)
    data = bytearray(archive.read_bytes())
    data[data.index(b"PK\x01\x02") + 8] |= 1
    archive.write_bytes(data)
    treebank = read_treebank(archive)
    assert len(treebank.sentences) == 163
    assert [(reject.path, "encrypted" in reject.cause) for reject in treebank.rejected] == [
        ("ud/UD_B/b-test.conllu", True)
    ]


@parametrize_archive_types
@pytest.mark.parametrize("max_buffered_bytes", [0, 1 << 20])
def test_parquet_and_json_members_are_read(tmp_path, suffix, max_buffered_bytes, monkeypatch):
    monkeypatch.setattr("treeembed.loading.scanning._MAX_BUFFERED_FILE_BYTES", max_buffered_bytes)
    records = [{"parents": [-1, 0]}, {"parents": [-1, 0, 1]}]
    stream = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), stream)
    members = {
        "a.parquet": stream.getvalue(),
        "b.parquet.gz": gzip.compress(stream.getvalue()),
        "c.json": json.dumps(records).encode(),
    }
    trees = treeembed.read(write_archive(tmp_path / f"a{suffix}", members)).trees
    assert [tree.size for tree in trees] == [2, 3] * 3


@pytest.mark.parametrize("suffix", [".zip", *TAR_COMPRESSORS])
def test_truncated_archive_is_an_error(tmp_path, suffix):
    archive = write_archive(tmp_path / f"a{suffix}", RELEASE)
    data = archive.read_bytes()
    # At 1,536 bytes, the uncompressed tar ends between two members.
    for size in (0, 100, 1536, len(data) // 2):
        archive.write_bytes(data[:size])
        with pytest.raises(TreeembedError, match="truncated"):
            read_source(archive)


def test_corrupt_tar_header_is_not_the_end_of_the_archive(tmp_path):
    data = build_tar([("a.py", CODE), ("b.py", CODE)])
    (tmp_path / "a.tar").write_bytes(data.replace(b"b.py", b"c.py"))
    with pytest.raises(TreeembedError, match="invalid tar data: bad checksum at byte 1,024"):
        read_source(tmp_path / "a.tar")


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress])
def test_concatenated_and_misnamed_tars_are_read(tmp_path, compress):
    parts = (compress(build_tar([(name, CODE)])) for name in ("a.py", "b.py"))
    (tmp_path / "a.tar.gz").write_bytes(b"".join(parts) + bytes(700))
    assert list(read_source(tmp_path / "a.tar.gz")[0]) == ["a.py", "b.py"]


@parametrize_archive_types
def test_expansion_limits_refuse_the_archive(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(archive_members, "EXPANSION_ALLOWANCE_BYTES", 1000)
    with pytest.raises(TreeembedError, match="expansion limit"):
        read_source(write_archive(tmp_path / f"a{suffix}", {"a.py": bytes(1 << 20)}))
    monkeypatch.setattr(archive_members, "MAX_MEMBER_COUNT", 5)
    with pytest.raises(TreeembedError, match="limit of 5 members"):
        read_source(write_archive(tmp_path / f"b{suffix}", RELEASE))


def test_compressed_members_share_the_expansion_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(archive_members, "EXPANSION_ALLOWANCE_BYTES", 1 << 20)
    content = bz2.compress(b"\n" * 500_000)
    members = {f"{index}.conllu.bz2": content for index in range(10)} | {
        "a.conllu": generate_treebank(1).encode()
    }
    rejected = read_treebank(write_archive(tmp_path / "a.tgz", members)).rejected
    assert ["expansion limit" in reject.cause for reject in rejected] == [True] * 10


def test_tar_of_zero_blocks_is_refused_before_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "EXPANSION_ALLOWANCE_BYTES", 1000)
    monkeypatch.setattr(compression, "_INPUT_BLOCK_BYTES", 1000)
    (tmp_path / "a.tgz").write_bytes(gzip.compress(bytes(1 << 20)) * 10_000)
    with pytest.raises(TreeembedError, match="expansion limit of 201,000 bytes"):
        read_source(tmp_path / "a.tgz")


def test_oversized_tar_header_is_refused(tmp_path):
    archive = write_archive(tmp_path / "a.tgz", {"a.py": {"pax_headers": {"x": "y" * (2 << 20)}}})
    with pytest.raises(TreeembedError, match="a header exceeds the limit"):
        read_source(archive)


@pytest.mark.parametrize(("selections", "pass_count"), [(["*/UD_A", "*/UD_B"], 2), (["", "ud"], 3)])
def test_compressed_tar_is_read_in_a_bounded_number_of_passes(
    tmp_path, monkeypatch, selections, pass_count
):
    members = {f"ud/UD_{'AB'[index % 2]}/{index}.py": CODE for index in range(40, 0, -1)}
    archive = write_archive(tmp_path / "a.tgz", members)
    passes = []
    open_decompressed = tar_archives.open_decompressed

    def record_pass(*arguments, **options):
        passes.append(arguments)
        return open_decompressed(*arguments, **options)

    monkeypatch.setattr(tar_archives, "open_decompressed", record_pass)
    monkeypatch.setattr(planning, "_MAX_TASK_BYTES", 5000)
    settings = ScanSettings(ReadOptions(), keeps_text=True)
    plan = planning.plan_scan(parse_sources([f"{archive}/{item}" for item in selections]), settings)
    batches = [batch for task in plan.tasks for batch in scan_task(task, settings)]
    contents = [chunk.content for batch in batches for chunk in batch.chunks]
    assert contents == [CODE] * 40 * (pass_count - 1)
    assert len(passes) == pass_count


@parametrize_archive_types
def test_archive_that_changes_after_listing_is_not_misread(tmp_path, suffix):
    archive = write_archive(tmp_path / f"a{suffix}", {"a.py": b"x = 1"})
    with list_source(parse_source(str(archive)), ReadOptions()) as listing, FileOpener() as opener:
        write_archive(archive, {"a.py": b"x = 2"})
        with pytest.raises(OSError, match="changed after it was listed"):
            opener.open_file(listing.files[0]).read()


def test_discovered_archives_are_read_only_if_a_glob_names_them(tmp_path):
    write_files(tmp_path, {"a.py": CODE, "dist/._p.zip": b"metadata"})
    write_archive(tmp_path / "dist/p.zip", {"p/a.py": CODE, "p/inner.zip": b"", "q/b.py": CODE})
    for selection in ("", "*", "**/*"):
        assert read_source(f"{tmp_path}/{selection}") == ({"a.py": CODE}, {ARCHIVES_REASON: 1})
    assert read_source(f"{tmp_path}/**/*.zip/p") == (
        {"dist/p.zip/p/a.py": CODE},
        {"nested archives": 1},
    )
    assert read_source(f"{tmp_path}/*/*.zip", exclude=("p.zip",)) == ({}, {"excluded folders": 1})
    with pytest.raises(TreeembedError, match=r"p/inner\.zip is a nested archive"):
        read_source(tmp_path / "dist/p.zip/p/inner.zip")


def test_error_for_a_directory_of_archives_gives_inputs_that_read_them(tmp_path):
    for name in ("a.zip", "more/b.tar.xz"):
        write_archive(tmp_path / "my downloads" / name, RELEASE)
    with pytest.raises(TreeembedError, match="read only if named") as error:
        treeembed.read(tmp_path / "my downloads")
    assert len(treeembed.read(shlex.split(str(error.value).partition(": pass ")[2]))) == 2 * 167


def test_json_in_a_repository_is_read_only_if_named(tmp_path):
    records = json.dumps([{"code": CODE.decode(), "language": "python"}]).encode()
    write_files(tmp_path, {"a.py": CODE, "package.json": b"{}", "tests/cases.json": records})
    assert [tree.path for tree in treeembed.read(tmp_path).trees] == ["a.py", "tests/cases.json"]
    commit_all(tmp_path)
    for repository in (tmp_path, f"file://{tmp_path}"):
        assert read_source(repository) == ({"a.py": CODE}, {"files of type .json": 2})
    assert len(treeembed.read([f"{tmp_path}/**/*.json", tmp_path / "tests/cases.json"])) == 2


def test_configuration_and_photoshop_files_are_counted_as_unsupported(tmp_path, caplog):
    files = {
        "corpus.psd": b"( (IP-MAT (NP-SBJ (N Dogs)) (VBP bark)))\n",
        "logo.psd": b"8BPS\0\x01\0\0\0\0\0\0\0\x03" + bytes(range(256)) * 50,
        "pointer.psd": b"version https://git-lfs.github.com/spec/v1\nsize 12\n",
        "package.json": b'{"name": "x"}',
        "countries.json": b'[{"code": "FR", "language": "French"}]',
        "tsconfig.json": b"// A comment\n{}",
    }
    trees = treeembed.read(write_files(tmp_path, files))
    assert ([tree.path for tree in trees.trees], trees.rejected) == (["corpus.psd"], ())
    assert caplog.messages == ["skipped: files of unsupported types 5 (.json 3, .psd 2)"]
