"""The forms in which `compare` takes sets, and the annotation that it reads from them."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

import treeembed
from tests.comparison.corpora import generate_documents, split_sentences
from tests.samples import generate_python_module
from treeembed import TreeembedError
from treeembed.config.specs import CompareSpec

TEXTS = {name: generate_documents([5] * 12, seed) for seed, name in enumerate("ab")}


@pytest.fixture
def paths(tmp_path):
    for name, text in TEXTS.items():
        (tmp_path / f"{name}.conllu").write_text(text)
    return {name: tmp_path / f"{name}.conllu" for name in TEXTS}


@pytest.mark.parametrize("convert", [str, split_sentences, treeembed.read])
def test_set_in_memory_gives_the_result_of_its_file(paths, convert):
    expected = treeembed.compare(paths, trials=2)
    actual = treeembed.compare({"a": convert(TEXTS["a"]), "b": paths["b"]}, trials=2)
    assert (actual, actual.sets) == (expected, expected.sets)
    examples = (item.explain("a", "b").moved_from_a[0].start for item in (actual, expected))
    assert next(examples).words == next(examples).words


def test_annotation_that_one_set_lacks_is_ignored(caplog):
    text = TEXTS["a"].replace("nsubj", "nsubj:pass")
    comparison = treeembed.compare([treeembed.read(text).forest, text], trials=2)
    assert (comparison.names, comparison.settings["annotation"]) == (["0", "1"], [])
    assert comparison[0].divergence == pytest.approx(0, abs=1e-4)
    assert "0 has no UPOS tags and subtypes" in caplog.text


@pytest.mark.parametrize("options", [{}, {"metric": "ted", "labels": "subtypes"}])
@pytest.mark.parametrize("is_tagged", [True, False])
def test_active_and_passive_sentences_differ(options, is_tagged):
    def generate_clauses(subtype):
        noun, verb = ("NOUN", "VERB") if is_tagged else "__"
        return [
            f"1\tcat{index}{subtype}\t_\t{noun}\t_\t_\t2\tnsubj{subtype}\t_\t_\n"
            f"2\teaten\t_\t{verb}\t_\t_\t0\troot\t_\t_\n"
            for index in range(40)
        ]

    sets = [generate_clauses(""), generate_clauses(":pass")]
    comparison = treeembed.compare(sets, **options)
    assert comparison[0].low > 0.1
    assert comparison[0].p_value == comparison[0].p_floor == 0.001
    assert comparison.sets[0].hash != comparison.sets[1].hash
    assert treeembed.compare(sets, metric="ted")[0].divergence == pytest.approx(0, abs=1e-4)


def test_lists_of_code_and_parent_arrays_are_sets_without_documents():
    functions = generate_python_module(24).split("\n\n\n")
    parents = [[-1, *range(size)] for size in range(1, 25)]
    comparison = treeembed.compare([functions, parents], language="python", trials=1)
    assert [(info.trees, info.documents) for info in comparison.sets] == [(24, None)] * 2
    assert comparison[0].p_value < 0.05


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([], 'set "a": it has no trees'),
        (["Raw text."], 'set "a": item 0: the text is not CoNLL-U'),
        ([[-1, 0], None], 'set "a": item 1: expected text or a parent array'),
        (3, "`inputs`|no such file"),
    ],
)
def test_invalid_set_is_named(value, message):
    with pytest.raises(TreeembedError, match=message):
        treeembed.compare({"a": value, "b": TEXTS["b"]})


def test_by_splits_on_document_comments_and_counts_the_rest(tmp_path, caplog):
    genres = ["# meta::genre = news\n", "# genre = web\n", ""]
    documents = [generate_documents([4], seed) for seed in range(21)]
    text = "".join(
        document.replace("# sent_id", f"{genres[index % 3]}# sent_id", 1)
        for index, document in enumerate(documents)
    )
    (tmp_path / "all.conllu").write_text(text)
    sets = treeembed.compare(tmp_path / "all.conllu", by="genre", trials=1).sets
    assert [(info.name, info.trees, info.documents) for info in sets] == [
        ("news", 28, 7),
        ("web", 28, 7),
    ]
    assert 'trees without "genre" 28' in caplog.text


def test_by_document_gives_one_untested_set_per_document():
    comparison = treeembed.compare(generate_documents([20, 24], 1), by="document", trials=1)
    assert [(info.name, info.trees) for info in comparison.sets] == [("d1-0", 20), ("d1-1", 24)]
    assert comparison[0].p_value is None


def test_frame_has_the_matrix_and_the_set_names():
    comparison = treeembed.compare(TEXTS, trials=1)
    frame = comparison.to_frame("distance")
    assert frame.loc["b", "a"] == comparison[0].distance
    np.testing.assert_array_equal(frame.to_numpy(), comparison.matrix("distance"))


def test_jensen_shannon_matches_scipy_on_upos_trigrams():
    def count_trigrams(text):
        counts = Counter()
        for sentence in split_sentences(text):
            tags = ["", *(line.split("\t")[3] for line in sentence.split("\n") if "\t" in line), ""]
            counts.update(zip(tags, tags[1:], tags[2:], strict=False))
        return counts

    a, b = map(count_trigrams, TEXTS.values())
    expected = jensenshannon(*zip(*((a[key], b[key]) for key in a | b), strict=True), base=2) ** 2
    assert treeembed.compare(TEXTS, trials=1)[0].jensen_shannon == pytest.approx(expected)


def test_pools_shrink_as_the_set_count_grows():
    spec = CompareSpec(inputs=["a", "b"])
    assert list(map(spec.get_pool_size, [2, 60, 120, 300])) == [10_000, 10_000, 5000, 2500]


@pytest.mark.slow
def test_default_comparison_on_a_cpu_does_not_import_torch(paths):
    code = (
        "import sys, treeembed\n"
        "from treeembed.common.array_backend import has_gpu\n"
        "treeembed.compare(sys.argv[1:]).explain('a.conllu', 'b.conllu')\n"
        "assert has_gpu() or 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, *paths.values()], check=True)
