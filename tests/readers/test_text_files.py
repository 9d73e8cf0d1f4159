import gzip

import conllu
import pytest

import treeembed
from tests.samples import read_store_rows
from treeembed import TreeembedError

pytestmark = pytest.mark.slow
TEXT = "\nThe cat\nsat.  It slept.\n \n\nDogs bark\nloudly at night.\n"
EXPECTED = [
    ("2.1", 2, 3, "The cat sat."),
    ("3.1", 3, 3, "It slept."),
    ("6.1", 6, 7, "Dogs bark loudly at night."),
]


@pytest.fixture
def parser(spacy_model):
    return f"spacy:{spacy_model}"


@pytest.mark.parametrize("chunk_bytes", ["640", "100000"])
def test_index_locates_sentences_in_the_text_file(parser, tmp_path, out, chunk_bytes, monkeypatch):
    monkeypatch.setenv("TREEEMBED_CHUNK_BYTES", chunk_bytes)
    (tmp_path / "a.txt").write_text(TEXT, "utf-8-sig", newline="\r\n")
    treeembed.embed(tmp_path / "a.txt", out, parser=parser)
    rows = read_store_rows(out).sort_values("name")
    actual = rows[["name", "start_line", "end_line", "text"]].itertuples(index=False)
    assert list(actual) == EXPECTED
    assert list(rows.lemmas.iloc[0]) == ["sit", "cat", "the", "."]


def test_update_parses_changed_texts_and_requires_the_parser(parser, tmp_path, out, run_cli):
    texts = tmp_path / "texts"
    texts.mkdir()
    (texts / "a.txt").write_text(TEXT)
    (texts / "b.txt.gz").write_bytes(gzip.compress(b"Owls hunt."))
    (texts / "download.py").write_text("def f():\n    return 1\n")
    (texts / "latin.txt").write_bytes("Caf\xe9s open.".encode("latin-1"))
    status, _, stderr = run_cli("index", texts, "--out", out, "--parser", parser)
    assert (status, "latin.txt: is not UTF-8" in stderr) == (0, True)
    assert sorted(read_store_rows(out).document) == ["a.txt"] * 3 + ["b.txt.gz"]
    (texts / "a.txt").write_text("Mice run.")
    stdout = run_cli("index", texts, "--out", out, "--parser", parser)[1]
    assert "2 trees, 1 embedded" in stdout
    with pytest.raises(TreeembedError, match="was read with --parser"):
        treeembed.index(texts, out)


def test_parse_command_writes_conllu_with_documents(parser, tmp_path, run_cli):
    (tmp_path / "a.txt").write_text(TEXT)
    sentences = conllu.parse(run_cli("parse", "a.txt", "--parser", parser)[1])
    assert [sentence.metadata for sentence in sentences] == [
        {"newdoc id": "a.txt", "newpar": None, "sent_id": "a.txt:2.1", "text": EXPECTED[0][3]},
        {"sent_id": "a.txt:3.1", "text": EXPECTED[1][3]},
        {"newpar": None, "sent_id": "a.txt:6.1", "text": EXPECTED[2][3]},
    ]
    piped = conllu.parse(run_cli("parse", "-", "--parser", parser, stdin=TEXT)[1])
    assert list(map(list, piped)) == list(map(list, sentences))


def test_parser_leaves_repository_with_a_license_file_as_code(parser, project, out):
    expected = len(treeembed.read(project))
    (project / "LICENSE.txt").write_text("Anyone may use this.")
    assert len(treeembed.embed(project, out, parser=parser)) == expected
