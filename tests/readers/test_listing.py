import os
import subprocess

import pytest

from tests.samples import commit_all, generate_python_module
from treeembed import Store, TreeembedError
from treeembed.readers.chunks import ReadOptions
from treeembed.readers.listing import list_source
from treeembed.readers.sources import parse_source, parse_sources


def write_modules(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(generate_python_module(1))


def list_paths(text, **options):
    with list_source(parse_source(str(text)), ReadOptions(**options)) as listing:
        return [file.path for file in listing.files], dict(listing.skipped)


@pytest.mark.parametrize(
    ("text", "name", "location", "revision"),
    [
        ("/data/src/", "src", "/data/src", None),
        ("mine=/data/src", "mine", "/data/src", None),
        ("/data/ud/*/*.conllu", "ud", "/data/ud/*/*.conllu", None),
        (
            "https://me:secret@host.invalid/owner/repo.git@v1/x",
            "owner/repo",
            "https://host.invalid/owner/repo",
            "v1/x",
        ),
        (
            "https://host.invalid/owner/repo?token=secret#main",
            "owner/repo",
            "https://host.invalid/owner/repo",
            "main",
        ),
        ("git@host.invalid:owner/repo.git", "owner/repo", "git@host.invalid:owner/repo", None),
        ("git@host.invalid:owner/repo@main", "owner/repo", "git@host.invalid:owner/repo", "main"),
        ("s3://bucket/data/lang=en/", "lang=en", "s3://bucket/data/lang=en", None),
    ],
)
def test_parse_source_derives_name_from_last_component(text, name, location, revision):
    source = parse_source(text)
    assert (source.name, source.location, source.revision) == (name, location, revision)
    assert "secret" not in repr(parse_sources([text]))


@pytest.mark.parametrize(
    "url",
    [
        "https://me:sec/ret@host.invalid/o/r",
        "https://me:sec#ret@host.invalid/r",
        "s3://key:sec/ret@bucket/p",
    ],
)
def test_ambiguous_password_is_rejected_and_redacted(url):
    for parse_url in (lambda: parse_sources([url]), lambda: Store(url)):
        with pytest.raises(TreeembedError, match="password") as error:
            parse_url()
        assert "sec" not in str(error.value)


def test_parse_source_distinguishes_partition_glob_from_name(tmp_path, monkeypatch):
    write_modules(tmp_path, "data/lang=py/x.py", "other/x.py")
    monkeypatch.chdir(tmp_path)
    assert list_paths("data/lang=*/x.py")[0] == ["lang=py/x.py"]
    assert list_paths("mine=*/x.py")[0] == ["other/x.py"]


def test_parse_sources_rejects_duplicate_default_names():
    assert len(parse_sources(["/a/src", "/a/src/"])) == 1
    with pytest.raises(TreeembedError, match='both be named "src"'):
        parse_sources(["/a/src", "/b/src"])


def test_input_list_paths_are_relative_to_list_file(tmp_path):
    (tmp_path / "list").write_bytes(b"\xef\xbb\xbf# nightly\r\n\r\nx=one \r\n/two\r\n")
    sources = parse_sources([f"@{tmp_path}/list"])
    assert [(source.name, source.location) for source in sources] == [
        ("x", f"{tmp_path}/one"),
        ("two", "/two"),
    ]


def test_ignore_rules_agree_with_git(tmp_path):
    paths = [
        "a.py",
        "b_gen.py",
        "keep_gen.py",
        "build/a.py",
        "src/build/a.py",
        "src/top.py",
        "top.py",
    ]
    write_modules(
        tmp_path,
        *paths,
        "src/c_gen.py",
        "src/deep/d_gen.py",
        "src/deep/local.py",
        "docs/a.py",
        "docs/b.py",
    )
    (tmp_path / ".gitignore").write_text(
        "*_gen.py\n!keep_gen.py\nbuild/\n/top.py\n\\\ndocs/*\n!docs/b.py\n"
    )
    (tmp_path / "src/deep/.gitignore").write_text("local.py\n!d_gen.py\n")
    commit_all(tmp_path)
    for root in (tmp_path, tmp_path / "src"):
        expected = subprocess.check_output(["git", "ls-files", "*.py"], cwd=root, text=True).split()
        assert list_paths(root)[0] == expected


def test_listing_reads_ignored_directory_specified_as_input(tmp_path):
    write_modules(tmp_path, "a.py", "out/lib/b.py")
    (tmp_path / ".gitignore").write_text("/out\n")
    commit_all(tmp_path)
    assert list_paths(tmp_path / "out/lib")[0] == ["b.py"]


def test_vendored_and_excluded_code_is_skipped_and_counted(tmp_path):
    write_modules(
        tmp_path,
        "a.py",
        "tests/t.py",
        "node_modules/x/i.js",
        "env/pyvenv.cfg",
        "env/lib/e.py",
        "a.min.js",
    )
    expected_counts = {"vendored folders": 2, "minified files": 1, "excluded folders": 1}
    assert list_paths(tmp_path, exclude=("tests/",)) == (["a.py"], expected_counts)
    assert len(list_paths(tmp_path, vendored=True)[0]) == 5


def test_listing_skips_symlinks_and_pipes(tmp_path):
    write_modules(tmp_path, "in/a.py", "outside/secret.py")
    (tmp_path / "in/file.py").symlink_to(tmp_path / "outside/secret.py")
    (tmp_path / "in/directory").symlink_to(tmp_path / "outside")
    os.mkfifo(tmp_path / "in/pipe.py")
    assert list_paths(tmp_path / "in") == (["a.py"], {"links": 2, "special files": 1})


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.py", ["a.py"]),
        ("*/b.py", ["x/b.py"]),
        ("**/b.py", ["x/b.py", "x/y/b.py"]),
        ("[x]", ["x/b.py", "x/y/b.py"]),
    ],
)
def test_glob_paths_are_relative_to_literal_prefix(tmp_path, pattern, expected):
    write_modules(tmp_path, "a.py", "x/b.py", "x/y/b.py", "c.go")
    assert list_paths(f"{tmp_path}/{pattern}")[0] == expected
