import gzip

import conllu
import pyarrow.parquet as pq
import pytest

import treeembed
from tests.samples import convert_to_lists, format_sentence, parse_content, read_store_rows
from treeembed.trees.annotations import WORD_COLUMNS, annotate_labels, split_label

WORDS = (
    "1\tMice\tmouse\tNOUN\tNNS\tNumber=Plur\t3\tnsubj:pass\t_\t_\n"
    "2\twere\tbe\tAUX\tVBD\t_\t3\taux:pass\t_\t_\n"
    "3\thunted\t_\tVERB\tVBN\tVoice=Pass\t0\troot\t_\t_\n\n"
)
DOCUMENTS = (
    f"# meta::corpus = toy\n# sent_id = before\n{WORDS}"
    "# newdoc id = d1\n# meta::genre = news\n# author = Quill\n# speaker = A\n"
    f"# parallel_id = toy/1\n# sent_id = s1\n{WORDS}"
    "# sent_id = broken\n1\ta\t_\t_\t_\t_\t9\troot\t_\t_\n\n"
    f"# sent_id = s2\n# author = Guest\n# a remark\n# another remark\n{WORDS}"
    f"# sent_id = s3\n# newpar\n{WORDS}"
    "# newdoc\n# channel = radio\n\n"
    f"# sent_id = s4\n{WORDS}"
    f"# sent_id = s5\n# meta::channel = web\n{WORDS}"
    f"# sent_id = s6\n{WORDS}"
    "# a trailing comment\n"
)
EXPECTED_COMMENTS = [
    (None, None, {"corpus": "toy"}),
    ("d1", "toy/1", {"genre": "news", "author": "Quill", "speaker": "A"}),
    ("d1", None, {"genre": "news", "author": "Guest", "comment": "a remark\nanother remark"}),
    ("d1", None, {"genre": "news", "author": "Quill", "newpar": ""}),
    ("s4", None, {"channel": "radio"}),
    ("s4", None, {"channel": "web"}),
    ("s4", None, {"channel": "web"}),
]


def list_comments(annotations):
    rows = annotations.to_pylist(maps_as_pydicts="strict")
    return [(row["document"], row["parallel_id"], row["metadata"]) for row in rows]


@pytest.mark.parametrize("chunk_bytes", [1, 50, 333, 100_000])
def test_sentences_inherit_document_comments(chunk_bytes, monkeypatch):
    monkeypatch.setenv("TREEEMBED_CHUNK_BYTES", str(chunk_bytes))
    actual = parse_content(DOCUMENTS, "a.conllu")
    assert (list_comments(actual.annotations), len(actual.rejects)) == (EXPECTED_COMMENTS, 1)


def test_reader_rejects_document_comments_over_limit(monkeypatch):
    monkeypatch.setattr("treeembed.readers.conllu_comments._MAX_INHERITED_BYTES", 10_000)
    actual = parse_content(f"# meta::summary = {'x' * 1000}\n{WORDS * 20}", "a.conllu")
    assert ["exceeds 10,000 bytes" in reject.cause for reject in actual.rejects] == [True]


@pytest.mark.slow
def test_annotations_match_conllu_package_on_public_treebanks(public_data):
    for file in sorted(public_data.glob("treebanks/*/*dev.conllu.gz")):
        text = "\n\n".join(gzip.decompress(file.read_bytes()).decode().split("\n\n")[:150]) + "\n\n"
        actual = parse_content(text, "a.conllu")
        positions = actual.forest.group_by_tree(actual.forest.positions).to_pylist()
        rows = actual.annotations.to_pylist(maps_as_pydicts="strict")
        sentences = conllu.parse(text, field_parsers={"feats": lambda line, index: line[index]})
        document = None
        for row, order, sentence in zip(rows, positions, sentences, strict=True):
            words = [word for word in sentence if isinstance(word["id"], int)]
            expected = [
                (
                    word["form"],
                    *(
                        None if word[key] in ("_", None) else word[key]
                        for key in ("lemma", "upos", "feats")
                    ),
                    word["deprel"].partition(":")[2].lower() or None,
                )
                for word in words
            ]
            if len(order) > len(words):
                expected.insert(0, ("", None, None, None, None))
            columns = (row[name] for name in WORD_COLUMNS)
            assert list(zip(*columns, strict=True)) == [expected[index] for index in order], file
            document = sentence.metadata.pop("newdoc id", document)
            expected_parallel_id = sentence.metadata.pop("parallel_id", None)
            assert (row["document"], row["parallel_id"]) == (document, expected_parallel_id)
            for key in sentence.metadata.keys() - {"sent_id", "text", "global.columns"}:
                assert row["metadata"][key] == (sentence.metadata[key] or ""), file


def test_annotated_labels_have_subtype_and_upos():
    result = parse_content(WORDS + format_sentence(("a", 0, "root")), "a.conllu")
    forest = annotate_labels(result.forest, result.annotations, uses_upos=True, uses_subtypes=True)
    labels = convert_to_lists(forest)[0][1]
    assert labels == ["root/VERB", "nsubj:pass/NOUN before", "aux:pass/AUX before"]
    assert split_label(labels[1]) == ("nsubj", "pass", "NOUN", "before")


@pytest.mark.parametrize("head_columns", ["{0}\t{0}\t{1}\t{1}", "{0}\t_\t{1}\t_", "_\t{0}\t_\t{1}"])
def test_reader_accepts_conll_2009(head_columns):
    words = [("Owls", 2, "SBJ"), ("hunt", 0, "ROOT"), ("mice", 2, "OBJ")]
    text = "".join(
        f"{index}\t{form}\tx\tx\tNN\tNN\t_\t_\t{head_columns.format(head, relation)}\t_\t_\tA0\n"
        for index, (form, head, relation) in enumerate(words, 1)
    )
    actual = parse_content(text, "a.conll")
    assert convert_to_lists(actual.forest) == [([-1, 0, 0], ["root", "sbj before", "obj after"])]
    assert actual.annotations["upos"].to_pylist() == [[None] * 3]


@pytest.mark.parametrize("chunk_bytes", [1, 70, 100_000])
@pytest.mark.parametrize("has_lemma", [True, False])
@pytest.mark.parametrize("has_text", [True, False])
@pytest.mark.parametrize("form", [" ", "\t", "\n", "\n\n", " \n\t\t"])
def test_reader_accepts_white_space_tokens(form, has_text, has_lemma, chunk_bytes, monkeypatch):
    monkeypatch.setenv("TREEEMBED_CHUNK_BYTES", str(chunk_bytes))
    sentence = (
        (f"# text = Owls{form}hunt\n" if has_text else "")
        + "1\tOwls\t_\tNOUN\t_\t_\t3\tnsubj\t_\t_\n"
        + f"2\t{form}\t{form if has_lemma else '_'}\tSPACE\t_SP\t_\t1\tdep\t_\t_\n"
        + "3\thunt\t_\tVERB\t_\t_\t0\troot\t_\t_\n\n"
    )
    actual = parse_content(sentence + WORDS, "a.conllu")
    assert actual.rejects == []
    assert actual.annotations["upos"][0].as_py() == ["VERB", "NOUN", "SPACE"]
    assert [(tree.name, tree.start_line) for tree in actual.tree_metadata] == [
        ("1", 1),
        ("2", sentence.count("\n") + 1),
    ]


@pytest.mark.slow
def test_store_keeps_annotation_for_other_readers(tmp_path, out):
    (tmp_path / "a.conllu").write_text(DOCUMENTS)
    (tmp_path / "a.py").write_text("def f():\n    return 1\n")
    treeembed.embed(tmp_path / "a.*", out)
    rows = read_store_rows(out).set_index("name")
    assert list(rows.forms["s1"]) == ["hunted", "Mice", "were"]
    assert (rows.document["s3"], rows.metadata["s3"]["genre"]) == ("d1", "news")


@pytest.mark.slow
def test_store_without_text_has_no_words_or_free_text(tmp_path, out):
    comments = [
        "newdoc id = d1",
        "meta::genre = science fiction",
        "meta::title = Secret",
        "model = small-2",
        "text_en = Secret",
        "zh = 秘密",
        "remark = a Secret remark",
        "Secret",
        "the Secret is x = y",
    ]
    (tmp_path / "a.conllu").write_text("".join(f"# {comment}\n" for comment in comments) + WORDS)
    treeembed.embed(tmp_path / "a.conllu", out, text=False)
    (row,) = pq.read_table(out / "trees").to_pylist(maps_as_pydicts="strict")
    assert row["metadata"] == {"genre": "science fiction", "model": "small-2"}
    assert (row["forms"], row["lemmas"], row["upos"]) == (None, None, ["VERB", "NOUN", "AUX"])
