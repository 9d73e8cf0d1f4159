"""`changed_since` and baselines, as used to check a pull request."""

import shutil
import textwrap

import pytest

import treeembed
from tests.samples import (
    commit_all,
    format_function,
    generate_statements,
    parse_json_output,
    run_git,
    snapshot_directory,
)
from treeembed import TreeembedError


@pytest.fixture
def repository(tmp_path):
    """A repository with one clone pair on `main`, and `branch` checked out from it."""
    directory = tmp_path / "repository"
    (directory / "src").mkdir(parents=True)
    for name, seeds in (("a", (0, 1)), ("b", (0, 2)), ("c", (3, 4))):
        functions = (format_function(f"{name}{seed}", generate_statements(seed)) for seed in seeds)
        (directory / f"src/{name}.py").write_text("".join(functions))
    commit_all(directory)
    run_git(directory, "checkout", "-qb", "branch")
    return directory


def append_function(path, name, lines):
    with path.open("a") as stream:
        stream.write(format_function(name, lines))


def replace_text(path, old_text, new_text):
    path.write_text(path.read_text().replace(old_text, new_text))


@pytest.fixture(
    params=["no store", "store", "store of src", "store of copy", "store of parent of copy"]
)
def find_changed_pairs(request, repository, tmp_path, out):
    """Return the names in the branch's clone pairs, which must not depend on the store used."""
    indexed_directory = repository
    other_checkout = tmp_path / "nightly/checkout"
    if request.param == "store of src":
        indexed_directory = repository / "src"
    if request.param in ("store of copy", "store of parent of copy"):
        shutil.copytree(repository, other_checkout)
        indexed_directory = (
            other_checkout / "src" if request.param == "store of copy" else other_checkout.parent
        )
    against = None if request.param == "no store" else treeembed.embed(indexed_directory, out)
    shutil.rmtree(other_checkout, ignore_errors=True)

    def find_changed_pairs():
        options = {"changed_since": "main", "against": against}
        pairs = treeembed.clones(repository, pairs=True, **options)
        groups = treeembed.clones(repository, **options)
        members = {member for pair in pairs for member in pair.members}
        assert {member for group in groups for member in group.members} == members
        assert all(pairs.get_repository_path(member).startswith("src/") for member in members)
        return sorted((pair.a.name, pair.b.name) for pair in pairs)

    return find_changed_pairs


def test_changed_since_reports_only_clones_of_changed_functions(repository, find_changed_pairs):
    assert find_changed_pairs() == []
    append_function(repository / "src/a.py", "committed", generate_statements(3))
    commit_all(repository)
    append_function(repository / "src/b.py", "unstaged", generate_statements(2, 9))
    append_function(repository / "src/new é.py", "untracked", generate_statements(4, 7))
    git_snapshot = snapshot_directory(repository / ".git")
    assert find_changed_pairs() == [("committed", "c3"), ("unstaged", "b2"), ("untracked", "c4")]
    assert snapshot_directory(repository / ".git").keys() == git_snapshot.keys()


def test_changed_since_ignores_previous_version_of_edited_or_moved_function(
    repository, find_changed_pairs
):
    replace_text(repository / "src/a.py", "call1_0", "other")
    run_git(repository, "mv", "src/c.py", "src/moved.py")
    replace_text(repository / "src/moved.py", "def c3", "def renamed")
    run_git(repository, "mv", "src/b.py", "src/only_moved.py")
    assert find_changed_pairs() == []
    replace_text(repository / "src/a.py", "call0_0", "other")
    assert find_changed_pairs() == [("a0", "b0")]


def test_changed_since_reports_exact_copy_of_unchanged_function(repository, find_changed_pairs):
    append_function(repository / "src/d.py", "c3", generate_statements(3))
    append_function(repository / "src/c.py", "small", ["pass"])
    assert find_changed_pairs() == [("c3", "c3")]


def test_changed_since_ignores_commits_on_main_after_merge_base(repository, find_changed_pairs):
    run_git(repository, "checkout", "-q", "main")
    replace_text(repository / "src/a.py", "call0_0", "other")
    commit_all(repository)
    run_git(repository, "checkout", "-q", "branch")
    assert find_changed_pairs() == []


def test_changed_since_ignores_previous_version_in_store_built_before_move(repository, out):
    treeembed.embed(repository, out)
    run_git(repository, "mv", "src/c.py", "src/moved.py")
    base_commit = commit_all(repository)
    replace_text(repository / "src/moved.py", "call3_0", "other")
    assert treeembed.clones(repository, changed_since=base_commit, against=out) == []


@pytest.mark.parametrize("is_repository", [True, False])
def test_changed_since_reports_copy_at_same_path_in_unrelated_store(
    repository, tmp_path, out, is_repository
):
    (tmp_path / "external/src").mkdir(parents=True)
    append_function(tmp_path / "external/src/a.py", "licensed", generate_statements(9))
    if is_repository:
        commit_all(tmp_path / "external")
    treeembed.embed(tmp_path / "external", out)
    append_function(repository / "src/a.py", "taken", generate_statements(9))
    (pair,) = treeembed.clones(repository, changed_since="main", against=out, pairs=True)
    assert (pair.a.name, pair.b.name) == ("taken", "licensed")


@pytest.mark.parametrize("is_commit_known", [True, False])
def test_changed_since_ignores_previous_version_in_store_built_after_move(
    repository, tmp_path, out, is_commit_known
):
    run_git(tmp_path, "clone", "-q", "-b", "main", repository, "nightly")
    run_git(tmp_path / "nightly", "mv", "src/c.py", "src/moved.py")
    append_function(tmp_path / "nightly/src/gained.py", "gained", generate_statements(9))
    commit_all(tmp_path / "nightly")
    treeembed.embed(tmp_path / "nightly", out)
    if is_commit_known:
        run_git(repository, "fetch", "-q", tmp_path / "nightly")
    shutil.rmtree(tmp_path / "nightly")
    replace_text(repository / "src/c.py", "call3_0", "other")
    append_function(repository / "src/a.py", "again", generate_statements(9))
    (pair,) = treeembed.clones(repository, changed_since="main", against=out, pairs=True)
    assert (pair.a.name, pair.b.name) == ("again", "gained")


def test_changed_since_ignores_untracked_file_renamed_after_indexing(repository, out):
    append_function(repository / "draft.py", "new", generate_statements(9))
    treeembed.embed(repository, out)
    (repository / "draft.py").rename(repository / "final.py")
    assert treeembed.clones(repository, changed_since="main", against=out) == []


def test_changed_since_treats_nested_worktree_as_same_repository(repository, out, monkeypatch):
    store = treeembed.embed(repository, out)
    run_git(repository, "worktree", "add", "-q", "inner")
    for checkout in (repository, repository / "inner"):
        replace_text(checkout / "src/c.py", "call3_0", "other")
        assert treeembed.clones(checkout, changed_since="main") == []
        assert treeembed.clones(checkout, changed_since="main", against=out) == []
    append_function(repository / "inner/src/a.py", "new", generate_statements(4))
    monkeypatch.chdir(repository / "inner")
    assert len(store.clones(changed_since="main")) == 1


def test_changed_since_ignores_indentation_changes(repository):
    path = repository / "src/a.py"
    path.write_text("class K:\n" + textwrap.indent(path.read_text(), "    "))
    assert treeembed.clones(repository, changed_since="main") == []


def test_file_in_overlapping_inputs_does_not_match_itself(repository, out):
    path = repository / "src/a.py"
    store = treeembed.embed(repository, out)
    for pairs in (
        treeembed.clones([repository, repository / "src", path], pairs=True),
        treeembed.clones(path, against=repository, pairs=True),
        treeembed.clones(path, against=store, pairs=True),
    ):
        assert [(pair.a.name, pair.b.name) for pair in pairs] == [("a0", "b0")]
    with pytest.raises(TreeembedError, match="no trees outside the input's files"):
        treeembed.clones(repository, against=store)


def test_external_source_with_same_name_has_no_repository_path(repository, tmp_path):
    (tmp_path / "external/src").mkdir(parents=True)
    append_function(tmp_path / "external/src/z.py", "licensed", generate_statements(3))
    pairs = treeembed.clones(repository / "src", against=tmp_path / "external/src", pairs=True)
    assert list(map(pairs.get_repository_path, pairs[0].members)) == ["src/c.py", None]
    assert list(map(pairs.format_location, pairs[0].members)) == [
        "src/c.py:1",
        "external/src/z.py:1",
    ]


def test_baseline_rejects_store_without_text(repository, tmp_path, out):
    store = treeembed.embed(repository, out, text=False)
    with pytest.raises(TreeembedError, match="built with `text=False`"):
        store.clones(baseline=tmp_path / "accepted.json", update_baseline=True)


def test_changed_since_reads_checkout_of_input_store(repository, out):
    store = treeembed.embed(repository / "src", out)
    append_function(repository / "src/a.py", "new", generate_statements(3))
    group = store.clones(changed_since="HEAD")[0]
    assert [member.name for member in group.members] == ["new", "c3"]


def test_changed_since_reports_cause_of_git_errors(repository, tmp_path):
    append_function(repository / "src/a.py", "new", generate_statements(3))
    commit_all(repository)
    run_git(
        tmp_path, "clone", "-q", "--depth=1", "--no-single-branch", f"file://{repository}", "copy"
    )
    with pytest.raises(TreeembedError, match=r"is shallow.*--unshallow"):
        treeembed.clones(tmp_path / "copy", changed_since="origin/main")
    assert treeembed.clones(tmp_path / "copy", changed_since="HEAD") == []
    for revision in ("nowhere", "--output=x"):
        with pytest.raises(TreeembedError, match="has no revision"):
            treeembed.clones(repository, changed_since=revision)
    shutil.rmtree(repository / ".git")
    with pytest.raises(TreeembedError, match="one git checkout"):
        treeembed.clones(repository, changed_since="main")
    run_git(repository, "init", "-q")
    assert len(treeembed.clones(repository, changed_since="HEAD")) == 2


def test_baseline_suppresses_only_accepted_clones_even_after_move(repository, run_cli):
    arguments = "clones", repository, "--baseline", "accepted.json", "--fail-on-new"
    assert run_cli("clones", repository, "--fail-on-new")[0] == 1
    assert "no such baseline; create it with --update-baseline" in run_cli(*arguments)[2]
    assert run_cli(*arguments, "--update-baseline")[0] == 0
    run_git(repository, "mv", "src/b.py", "moved.py")
    replace_text(repository / "moved.py", "def b0(a, b):", "\n\ndef renamed(a, b):  # A comment.")
    assert run_cli(*arguments)[:2] == (0, "")

    append_function(repository / "src/a.py", "third", generate_statements(0))
    exit_code, stdout, _ = run_cli(*arguments, "--pairs", "--format", "jsonl")
    pairs = {(pair["a"]["name"], pair["b"]["name"]) for pair in parse_json_output((0, stdout))}
    assert (exit_code, len(pairs)) == (1, 2)
    assert all("third" in pair for pair in pairs)
    assert run_cli(*arguments, "--changed-since", "main")[0] == 1


def test_baseline_accepts_bom_and_crlf(repository, tmp_path):
    path = tmp_path / "accepted.json"
    treeembed.clones(repository, baseline=path, update_baseline=True)
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert treeembed.clones(repository, baseline=path) == []


def test_update_baseline_does_not_overwrite_unrelated_file(repository, tmp_path):
    path = tmp_path / "package.json"
    path.write_text('{"name": "package"}')
    with pytest.raises(TreeembedError, match="is not a baseline"):
        treeembed.clones(repository, baseline=path, update_baseline=True)
    assert path.read_text() == '{"name": "package"}'


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--dedup", "--dedup requires --out"),
        ("--dedup --out x --pairs", "cannot be combined with --pairs"),
        ("--update-baseline", "requires --baseline"),
        (
            "--baseline b --update-baseline --changed-since main",
            "cannot be combined with --changed-since",
        ),
        ("--min-similarity 70", "less than or equal to 1"),
        ("--report src/a.py", "must end in .html"),
        ("--report missing/a.html", "the parent directory does not exist"),
        ("--report ~nobody-here/a.html", "the parent directory does not exist"),
        ("--min-nodes 99999999999999999999999", "--min-nodes"),
        ("--against missing", "no such file"),
    ],
)
def test_invalid_options_print_single_error_line(repository, run_cli, arguments, message):
    exit_code, stdout, stderr = run_cli("clones", repository, *arguments.split())
    assert (exit_code, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr


@pytest.mark.parametrize(
    ("options", "expected_paths"),
    [
        ({}, {"generated/a.py"}),
        ({"exclude": ["/generated/"]}, set()),
        ({"exclude": ["/generated/"], "include_vendored": True}, {"vendor/a.py"}),
    ],
)
def test_changed_since_applies_file_filters_of_store(repository, out, options, expected_paths):
    store = treeembed.embed(repository / "src", out, **options)
    for seed, directory in enumerate(("generated", "vendor"), 3):
        (repository / "src" / directory).mkdir()
        append_function(
            repository / "src" / directory / "a.py", directory, generate_statements(seed)
        )
    pairs = store.clones(changed_since="main", pairs=True)
    assert {pair.a.path for pair in pairs} == expected_paths


@pytest.mark.parametrize(
    ("input_pattern", "options"),
    [("src", {"include_vendored": True}), ("src/*/vendor/*.py", {}), ("src/p/vendor/v.py", {})],
)
def test_store_exclusions_do_not_drop_explicitly_requested_files(
    repository, out, input_pattern, options
):
    (repository / "src/p/vendor").mkdir(parents=True)
    append_function(repository / "src/p/vendor/v.py", "old", generate_statements(8))
    commit_all(repository)
    store = treeembed.embed(repository / input_pattern, out, exclude=["/v.py"])
    append_function(repository / "src/p/vendor/v.py", "new", generate_statements(8))
    assert len(store.clones(changed_since="HEAD", pairs=True, **options)) == 1
