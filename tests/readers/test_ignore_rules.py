import os
import random
import shutil
import subprocess

import pytest

from tests.samples import commit_all, run_git
from treeembed import TreeembedError
from treeembed.readers.checkout import Checkout
from treeembed.readers.chunks import ReadOptions
from treeembed.readers.ignore_patterns import IgnorePatterns
from treeembed.readers.listing import list_source
from treeembed.readers.sources import parse_source

RULE_SET_COUNT = int(os.environ.get("TREEEMBED_RULE_SETS", "100"))
DIRECTORIES = ["", "a/", "a/b/", "a/b/a/", "b/", "b/c.py/", "é/", "x y /"]
FILE_NAMES = ["a.py", "ab.py", "B.go", "é.py", "[a].py", "#1.py", "!-.py"]
SEGMENTS = [
    *("*", "*", "**", "**", "***", "a", "a", "b", "c.py", "a.py", "*.py", "*.go", "a*", "*b*"),
    *("?", "??", "?.py", "??.py", "é", "[é]*", "[a-b]", "[!a]*", "[^a-b].*", "[b-a]*", "[]a]*"),
    *("[[:upper:]]*", "[[:punct:][:digit:]]*", r"\[a\].py", "[[]*", r"\#*", "#*", r"\!*", "*[-]*"),
    *("x y ", r"x y\ ", "**.py", "*a*.*y", r"[a\]]*", "*[a-]*", "a[/]b", "a?b", ".", ""),
]
MALFORMED_LINES = ["[a", "a.py\\", "[[:word:]]*", "[]", "[!]"]


@pytest.fixture(autouse=True)
def global_config(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("config")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(directory))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(directory / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return directory / "gitconfig"


def write_files(root, *paths, content="x = 1\n"):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(content)


def list_paths(source, **options):
    with list_source(parse_source(str(source)), ReadOptions(**options)) as listing:
        return [file.path for file in listing.files], dict(listing.skipped)


def generate_rules(rng):
    return [
        rng.choice(["", "", "!"])
        + rng.choice(["", "", "/"])
        + "/".join(rng.choices(SEGMENTS, k=rng.choice([1, 1, 1, 2, 2, 3])))
        + rng.choice(["", "", "", "/", "  "])
        for _ in range(rng.randint(1, 8))
    ]


@pytest.mark.parametrize("mode", ["ignore files", "exclude option"])
def test_random_rules_agree_with_git(tmp_path, mode):
    root = tmp_path / "files"
    write_files(root, *(directory + name for directory in DIRECTORIES for name in FILE_NAMES))
    run_git(tmp_path, "init", "-q", "oracle")
    command = ["git", f"--git-dir={tmp_path}/oracle/.git", "--work-tree=.", "ls-files", "-zo"]
    distinct_results = set()
    for seed in range(RULE_SET_COUNT):
        rng = random.Random(seed)
        exclude = tuple(generate_rules(rng)) if mode == "exclude option" else ()
        for directory in ("", "a", "a/b") if mode == "ignore files" else ():
            lines = [*generate_rules(rng), rng.choice(MALFORMED_LINES)]
            content = rng.choice(["", "\ufeff"]) + rng.choice(["\n", "\r\n"]).join(lines)
            (root / directory / ".gitignore").write_bytes(content.encode())
        (tmp_path / "oracle/.git/info/exclude").write_text("\n".join(exclude))
        output = subprocess.check_output([*command, "--exclude-standard"], cwd=root, text=True)
        expected = sorted(path for path in output.split("\0") if path.endswith((".py", ".go")))
        assert list_paths(root, exclude=exclude)[0] == expected, seed
        distinct_results.add(tuple(expected))
    assert len(distinct_results) > 30


@pytest.mark.parametrize("is_checkout", [False, True])
@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("*\n!*/\n!*.py", ["a.py", "build/keep.py", "build/x/b.py"]),
        ("build/**\n!build/keep.py", ["a.go", "a.py", "build/keep.py"]),
        ("build/\n!build/keep.py", ["a.go", "a.py"]),
    ],
)
def test_negated_rules_reinclude_paths(tmp_path, is_checkout, rules, expected):
    write_files(tmp_path, "a.go", "a.py", "build/keep.py", "build/x/b.py")
    if is_checkout:
        run_git(tmp_path, "init", "-q")
    assert list_paths(tmp_path, exclude=tuple(rules.split()))[0] == expected
    (tmp_path / ".gitignore").write_text(rules)
    assert list_paths(tmp_path)[0] == expected


def test_malformed_exclude_pattern_is_an_error(tmp_path):
    with pytest.raises(TreeembedError, match=r"`exclude`: invalid pattern '\[a'"):
        list_paths(tmp_path, exclude=("[a",))


def test_many_stars_do_not_backtrack():
    assert IgnorePatterns.from_lines(["*a" * 40 + "*b"]).match_path("a" * 250, False) is None


def test_tracked_files_are_read_although_a_rule_matches(tmp_path):
    write_files(tmp_path, "gen/tracked.py", "deleted.py")
    commit_all(tmp_path)
    (tmp_path / "deleted.py").unlink()
    (tmp_path / "empty").mkdir()
    write_files(tmp_path, "gen/untracked.py", "gen/cache/a.py", "new.py")
    (tmp_path / ".gitignore").write_text("gen/")
    expected_counts = {"ignored files": 1, "ignored folders": 1}
    assert list_paths(tmp_path) == (["gen/tracked.py", "new.py"], expected_counts)


def test_global_excludes_apply_to_a_checkout_but_not_to_a_url(tmp_path, global_config):
    root = tmp_path / "repository"
    write_files(root, "a.py", "scratch/tracked.py")
    commit_all(root)
    write_files(root, "scratch/untracked.py")
    (tmp_path / "excludes").write_text("scratch/")
    global_config.write_text(f"[core]\nexcludesFile = {tmp_path}/excludes")
    expected = ["a.py", "scratch/tracked.py"]
    assert list_paths(root) == (expected, {"ignored files": 1})
    assert list_paths(f"file://{root}") == (expected, {})


def test_listing_skips_worktrees_of_enclosing_checkout(tmp_path):
    root = tmp_path / "main"
    write_files(root, "a.py")
    commit_all(root)
    (root / ".git/info/exclude").write_text("scratch/")
    run_git(root, "worktree", "add", "-q", ".worktrees/inner")
    run_git(root, "worktree", "add", "-q", "../sibling")
    write_files(tmp_path, "sibling/scratch/a.py")
    assert list_paths(root) == (["a.py"], {"linked worktrees": 1})
    assert list_paths(tmp_path / "sibling") == (["a.py"], {"ignored folders": 1})
    assert list_paths(root / ".worktrees")[0] == ["inner/a.py"]
    assert list_paths(root / ".worktrees/inner")[0] == ["a.py"]
    assert list_paths(tmp_path)[0] == ["main/a.py", "sibling/a.py"]


def test_submodules_and_nested_repositories_use_separate_rules(tmp_path):
    root = tmp_path / "outer"
    write_files(tmp_path, "library/a.py", "outer/a.py", "outer/nested/a.py")
    commit_all(tmp_path / "library")
    run_git(root, "init", "-q")
    run_git(
        root, "-c", "protocol.file.allow=always", "submodule", "add", "-q", "../library", "module"
    )
    run_git(root / "nested", "init", "-q")
    (root / ".gitignore").write_text("b.py")
    (root / "nested/.git/info/exclude").write_text("c.py")
    (root / ".git/modules/module/info/exclude").write_text("c.py")
    write_files(root, "b.py", "nested/b.py", "nested/c.py", "module/b.py", "module/c.py")
    expected = ["a.py", "module/a.py", "module/b.py", "nested/a.py", "nested/b.py"]
    assert list_paths(root) == (expected, {"ignored files": 3})


def test_ignored_root_uses_only_the_ignore_files_inside_it(tmp_path):
    run_git(tmp_path, "init", "-q")
    write_files(tmp_path, ":out/x/a.py", ":out/x/b.py")
    (tmp_path / ".gitignore").write_text(":out/\na.py")
    (tmp_path / ":out/x/.gitignore").write_text("b.py")
    assert list_paths(tmp_path / ":out")[0] == ["x/a.py"]
    assert list_paths(tmp_path / ":out/x")[0] == ["a.py"]


def test_listing_supports_non_utf8_names_and_symlinked_root(tmp_path):
    write_files(tmp_path / "real", os.fsdecode(b"src/\xff/\r\n.py"), "src/ignored.py")
    (tmp_path / "real/.gitignore").write_text("ignored.py")
    run_git(tmp_path / "real", "init", "-q")
    (tmp_path / "link").symlink_to(tmp_path / "real/src")
    assert list_paths(tmp_path / "link")[0] == ["\\xff/\r\n.py"]


@pytest.mark.parametrize("cause", ["git is not installed", "dubious ownership"])
def test_ignore_files_apply_when_git_is_unusable(tmp_path, monkeypatch, caplog, cause):
    root = tmp_path / "main"
    write_files(root, "src/a.py")
    commit_all(root)
    run_git(root, "worktree", "add", "-q", "src/inner")
    write_files(root, "src/b.py", "src/c.py")
    (root / ".gitignore").write_text("/src/b.py")
    (root / ".git/info/exclude").write_text("c.py")
    if cause == "dubious ownership":
        monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    else:
        monkeypatch.setenv("PATH", str(tmp_path))
    assert list_paths(root / "src") == (["a.py"], {"ignored files": 2, "linked worktrees": 1})
    (message,) = caplog.messages
    assert cause in message
    with pytest.raises(TreeembedError, match=cause):
        Checkout(root).resolve_merge_base("main")


def test_git_calls_run_no_configured_command(tmp_path, global_config):
    root = tmp_path / "repository"
    write_files(root, "a.py", "b.py", "c.go", "module/m.py")
    attributes = "*.py filter=a=b diff=text\n*.go filter=long"
    write_files(root, ".gitattributes", "module/.gitattributes", content=attributes)
    commit_all(root / "module")
    commit = commit_all(root)
    script = tmp_path / "hooks/record"
    write_files(tmp_path, script, content=f'#!/bin/sh\necho "$0 $*" >> {tmp_path}/calls\nexit 1\n')
    script.chmod(0o755)
    for hook in ("post-index-change", "post-checkout", "reference-transaction"):
        shutil.copy(script, script.with_name(hook))
    config = (
        f"[core]\nfsmonitor = {script}\nhooksPath = {script.parent}\n"
        f'[filter "a=b"]\nclean = {script}\nsmudge = {script}\nrequired = true\n'
        f'[filter "long"]\nprocess = {script}\n'
        f'[diff]\nexternal = {script}\n[diff "text"]\ntextconv = {script}\n'
    )
    for path in (root / ".git/config", root / "module/.git/config", global_config):
        with path.open("a") as stream:
            stream.write(config)
    (root / "a.py").write_text("x = 2\n")
    for path in ("b.py", "c.go", "module/m.py"):
        os.utime(root / path, (1, 1))

    checkout = Checkout(root)
    assert list_paths(root)[0] == ["a.py", "b.py", "c.go", "module/m.py"]
    assert list_paths(f"file://{root}")[0] == ["a.py", "b.py", "c.go"]
    assert checkout.resolve_merge_base("main") == commit
    assert checkout.list_changed_files(commit) == {"a.py"}
    with checkout.export_files(commit, {"a.py", "c.go"}) as directory:
        assert sorted(os.listdir(directory)) == ["a.py", "c.go"]
    assert not (tmp_path / "calls").exists()
    subprocess.run(["git", "status"], cwd=root, capture_output=True)
    assert (tmp_path / "calls").exists()
