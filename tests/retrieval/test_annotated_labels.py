import shutil
from pathlib import Path

import pytest

import treeembed
from treeembed import Store, TreeembedError


def format_clause(name, subject_upos, subject_relation):
    return (
        f"# sent_id = {name}\n"
        f"1\tx\t_\t{subject_upos}\t_\t_\t2\t{subject_relation}\t_\t_\n"
        "2\ty\t_\tVERB\t_\t_\t0\troot\t_\t_\n\n"
    )


QUERY = format_clause("query", "NOUN", "nsubj")
CLAUSES = {
    "pronoun": ("PRON", "nsubj"),
    "passive": ("NOUN", "nsubj:pass"),
    "same": ("NOUN", "nsubj"),
}
EXPECTED_EDITS = {
    "full": {"pronoun": 0, "passive": 0, "same": 0},
    "upos": {"pronoun": 1, "passive": 0, "same": 0},
    "subtypes": {"pronoun": 0, "passive": 1, "same": 0},
    "upos+subtypes": {"pronoun": 1, "passive": 1, "same": 0},
}


@pytest.mark.parametrize("labels", EXPECTED_EDITS)
def test_distance_uses_selected_annotation(labels):
    actual = {
        name: treeembed.distance(QUERY, format_clause("query", *clause), labels=labels)[0].distance
        for name, clause in CLAUSES.items()
    }
    assert actual == EXPECTED_EDITS[labels]


@pytest.mark.slow
def test_search_uses_selected_annotation_also_without_text(tmp_path, out):
    text = "".join(format_clause(name, *clause) for name, clause in CLAUSES.items())
    (tmp_path / "a.conllu").write_text(text)
    (tmp_path / "a.py").write_text("def f(x):\n    return [x + 1, x - 1]\n")
    store = treeembed.index(tmp_path / "a.*", out, text=False)
    for labels, expected in EXPECTED_EDITS.items():
        hits = store.search(QUERY, 3, labels=labels)
        assert {hit.match.name: hit.edits for hit in hits} == expected
        assert hits == sorted(hits, key=lambda hit: (hit.edits, hit.match.id))
    (hit,) = store.search("a.conllu:2", 1, labels="upos")
    assert (hit.match.name, hit.edits) == ("pronoun", 0)


def test_search_by_annotation_rejects_format_1_store(out):
    shutil.copytree(Path(__file__).parents[1] / "store" / "format-1", out)
    with pytest.raises(TreeembedError, match='index the source "sample" again'):
        Store(out).search(QUERY, labels="upos")
