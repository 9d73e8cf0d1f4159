"""`--against` finds every exact copy, at any unit and size, and no tree matches itself."""

import textwrap

import pytest

import treeembed
from tests.readers.test_code import SAMPLE_FILES
from tests.samples import (
    commit_all,
    format_function,
    format_jsonl,
    format_sentence,
    generate_statements,
)
from treeembed import TreeembedError
from treeembed.clone_detection import join
from treeembed.clone_detection.shared_files import _build_address
from treeembed.clone_detection.tree_table import SourceVersion

LEAKED_FUNCTIONS = {
    "large": format_function("large", generate_statements(0)),
    "small": "def area(w, h):\n    return round(w * h, ndigits=2)\n",
    "method": 'def size(self):\n    """Count.\n\n    Cached."""\n    return len(self.items)\n',
}
CORPUS_TEXT = "".join(
    [
        "import os\n\n",
        format_function("other", generate_statements(1, 30)),
        LEAKED_FUNCTIONS["large"],
        LEAKED_FUNCTIONS["small"],
        "class Box:\n" + textwrap.indent(LEAKED_FUNCTIONS["method"], "    "),
    ]
)


@pytest.mark.parametrize("corpus_name", ["corpus.py", "corpus.jsonl"])
@pytest.mark.parametrize(
    "store_options",
    [None, {}, {"unit": "file"}, {"unit": "function"}, {"unit": "file", "text": False}],
    ids=str,
)
def test_against_finds_leaked_functions_in_both_directions(tmp_path, corpus_name, store_options):
    corpus, benchmark = tmp_path / corpus_name, tmp_path / "benchmark.jsonl"
    is_source_file = corpus.suffix == ".py"
    corpus.write_text(
        CORPUS_TEXT if is_source_file else format_jsonl({"lang": "python", "code": CORPUS_TEXT})
    )
    codes = [*LEAKED_FUNCTIONS.values(), "def volume(w, h):\n    return floor(w * h, base=2)\n"]
    benchmark.write_text(format_jsonl(*({"lang": "python", "code": code} for code in codes)))
    if store_options is not None:
        corpus = treeembed.embed(corpus, tmp_path / "store", **store_options)
    pairs = treeembed.clones(benchmark, against=corpus, pairs=True)
    assert sorted((pair.a.start_line, pair.edits) for pair in pairs) == [(1, 0), (2, 0), (3, 0)]
    groups = treeembed.clones(corpus, against=benchmark, report=tmp_path / "report.html")
    assert sorted(group.members[1].start_line for group in groups) == [1, 2, 3]


@pytest.mark.parametrize("file_name", SAMPLE_FILES)
def test_extracted_functions_match_parsed_functions(tmp_path, file_name):
    for directory in ("functions", "files"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / file_name).write_text(SAMPLE_FILES[file_name])
    functions = treeembed.embed(tmp_path / "functions", tmp_path / "store", unit="function")
    pairs = treeembed.clones(tmp_path / "files", unit="file", against=functions, pairs=True)

    def get_fields(tree):
        return tree.name, tree.start_line, tree.end_line, tree.size, tree.text

    actual = {get_fields(pair.a) for pair in pairs if pair.edits == 0}
    assert actual == set(map(get_fields, treeembed.read(tmp_path / "functions").trees))


def test_vector_join_embeds_extracted_functions(tmp_path, monkeypatch):
    monkeypatch.setattr(join, "_MAX_BRUTE_FORCE_CLASSES", 0)
    (tmp_path / "corpus.py").write_text(CORPUS_TEXT)
    (tmp_path / "edited.py").write_text(format_function("edited", generate_statements(0, 9)))
    store = treeembed.embed(tmp_path / "corpus.py", tmp_path / "store", unit="file")
    (pair,) = treeembed.clones(tmp_path / "edited.py", against=store, pairs=True, min_overlap=0)
    assert (pair.a.name, pair.b.name) == ("edited", "large")


def test_against_finds_short_sentence_with_different_annotation(tmp_path):
    train, test = tmp_path / "train.conllu", tmp_path / "test.conllu"
    train.write_text(format_sentence(("Thank", 0, "root"), ("you", 1, "obj")))
    test.write_text(
        format_sentence(("Thank", 2, "compound"), ("you", 0, "root"), name="leaked")
        + format_sentence(("Call", 0, "root"), ("me", 1, "obj"), name="unrelated")
    )
    (pair,) = treeembed.clones(test, against=train, pairs=True)
    assert (pair.a.name, pair.edits) == ("leaked", 1)
    assert treeembed.clones(test, against=train, min_nodes=8) == []


def test_against_excludes_self_matches_between_stores_of_one_git_url(tmp_path):
    repository = tmp_path / "repository"
    repository.mkdir()
    (repository / "a.py").write_text(LEAKED_FUNCTIONS["large"])
    commit_all(repository)
    url = f"git+file://{repository}"
    previous = treeembed.embed(url, tmp_path / "previous")
    (repository / "b.py").write_text(format_function("copy", generate_statements(0)))
    commit_all(repository)
    current = treeembed.embed(url, tmp_path / "current")
    for inputs in (previous, f"{url}#HEAD"):
        with pytest.raises(TreeembedError, match="no trees outside the input's files"):
            treeembed.clones(inputs, against=previous)
    (pair,) = treeembed.clones(previous, against=current, pairs=True)
    assert (pair.a.name, pair.b.name) == ("large", "copy")


def test_build_address_normalizes_urls_of_one_repository():
    locations = ["https://Host.org/a/b", "git@host.org:a/b", "ssh://git@host.org:22/a/b"]
    addresses = [_build_address(SourceVersion(url, None), "c.py") for url in locations]
    assert len(set(addresses)) == 1
    assert _build_address(SourceVersion("https://host.org/x/b", None), "c.py") not in addresses


def test_against_finds_leak_between_sources_with_equal_name_and_path(tmp_path):
    stores = []
    for split in ("train", "test"):
        (tmp_path / split / "src").mkdir(parents=True)
        (tmp_path / split / "src/a.py").write_text(LEAKED_FUNCTIONS["large"])
        stores.append(treeembed.embed(tmp_path / split / "src", tmp_path / f"{split}.store"))
    assert len(treeembed.clones(stores[1], against=stores[0])) == 1


def test_against_finds_leak_between_versions_of_one_data_file(tmp_path):
    stores = []
    for seed in (1, 2):
        codes = LEAKED_FUNCTIONS["large"], format_function("unique", generate_statements(seed))
        (tmp_path / "data.jsonl").write_text(
            format_jsonl(*({"lang": "python", "code": code} for code in codes))
        )
        stores.append(treeembed.embed(tmp_path / "data.jsonl", tmp_path / f"{seed}.store"))
    assert len(treeembed.clones(stores[1], against=stores[0])) == 1


@pytest.mark.parametrize("unit", ["file", "function"])
def test_changed_since_compares_functions_and_applies_min_nodes(tmp_path, unit):
    repository = tmp_path / "repository"
    repository.mkdir()
    (repository / "a.py").write_text(CORPUS_TEXT)
    (repository / "b.py").write_text(format_function("old_copy", generate_statements(0)))
    commit_all(repository)
    store = treeembed.embed(repository, tmp_path / "store", unit=unit)
    with (repository / "b.py").open("a") as file:
        file.write(
            LEAKED_FUNCTIONS["small"] + format_function("new_copy", generate_statements(1, 30))
        )
    pairs = treeembed.clones(repository, changed_since="HEAD", against=store, pairs=True)
    assert [(pair.a.name, pair.b.name) for pair in pairs if pair.a.name != "b.py"] == [
        ("new_copy", "other")
    ]
