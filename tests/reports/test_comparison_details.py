import csv
import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import treeembed
from tests.comparison.test_keyness import generate_documents
from tests.samples import format_sentence, generate_python_module
from treeembed.comparison import compare as compare_module
from treeembed.reports import comparison_page
from treeembed.reports.comparison_output import print_comparison

# Returns the overlapping texts and those outside the diagram, and the scale of each diagram.
MEASURE_DIAGRAMS_SCRIPT = """() => [...document.querySelectorAll("#explanation svg")].map((svg) => {
  const frame = svg.getBoundingClientRect();
  const boxes = [...svg.querySelectorAll("text")].map((text) => text.getBoundingClientRect());
  const overlaps = (a, b) => a !== b && a.left + 1 < b.right && b.left + 1 < a.right
    && a.top + 4 < b.bottom && b.top + 4 < a.bottom;
  return {
    overlapping: boxes.filter((a) => boxes.some((b) => overlaps(a, b))).length,
    clipped: boxes.filter((box) => box.left < frame.left - 1 || box.right > frame.right + 1).length,
    scale: frame.width / svg.viewBox.baseVal.width,
    isScrolled: svg.parentElement.scrollWidth > svg.parentElement.clientWidth,
  };
})"""


@pytest.fixture
def write_pair(tmp_path):
    def write(text_a, text_b, suffix=".conllu"):
        paths = {"a": tmp_path / f"a{suffix}", "b": tmp_path / f"b{suffix}"}
        paths["a"].write_text(text_a)
        paths["b"].write_text(text_b)
        return paths

    return write


@pytest.fixture
def open_report(browser, tmp_path):
    def open_page(sets, **options):
        treeembed.compare(sets, trials=1, report=tmp_path / "page.html", **options)
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.goto((tmp_path / "page.html").as_uri())
        return page

    return open_page


def download_file(page, locator):
    with page.expect_download() as download:
        locator.click()
    return download.value.path().read_bytes()


def generate_translations(changed_index):
    """Return two aligned treebanks whose trees differ only in the sentence `changed_index`."""
    texts = []
    for language in ("en", "sv"):
        sentences = []
        for index in range(40):
            words = [(f"{language}{index}", 0, "root")]
            words += [(f"{language}w{word}", 1, "obl") for word in range(2 + index % 7)]
            if language == "sv" and index == changed_index:
                words = [("changed", 2, "nsubj"), ("tree", 0, "root")]
            comment = f"# parallel_id = corpus/p{index}\n"
            sentences.append(comment + format_sentence(*words, name=f"{language}{index}"))
        texts.append("".join(sentences))
    return texts


def test_table_prints_baseline_bound_and_diversity(write_pair, run_cli):
    paths = write_pair(generate_documents(60, 1, 0.5), generate_documents(60, 2, 1))
    arguments = "compare", *(f"{name}={path}" for name, path in paths.items()), "--trials", 1
    record = json.loads(run_cli(*arguments, "--diversity", "--format", "jsonl")[1])
    assert record["p_is_bound"]
    assert record["overlap"]["relationship"] == "narrower"
    _, stdout, _ = run_cli(*arguments)
    header, row = (re.split(r"  +", line) for line in stdout.splitlines()[:2])
    cells = dict(zip(header, row, strict=True))
    assert cells["Jensen-Shannon"] == f"{record['jensen_shannon']:.3f}"
    assert record["p_value"] <= float(cells["p"].removeprefix("<=")) < 0.05
    assert cells["p"].startswith("<=")
    assert "b is narrower than a" in stdout
    assert f"{record['b_diversity']['mean_distance']:.3f} (" in stdout


def test_table_of_three_sets_computes_no_details(write_pair, run_cli, monkeypatch):
    paths = write_pair(generate_documents(6, 1), generate_documents(6, 2))
    for name in ("explain_pair", "measure_diversity", "measure_overlap", "compute_keyness"):
        monkeypatch.delattr(compare_module.ComparisonViewProvider, name)
    status, stdout, _ = run_cli("compare", *paths.values(), f"c={paths['a']}", "--trials", 1)
    assert status == 0
    assert "precision" not in stdout


def test_significant_constructions_of_indistinguishable_pair_have_a_note(write_pair, capsys):
    paths = write_pair(generate_documents(8, 1, 0), generate_documents(8, 2, 1))
    comparison = treeembed.compare(paths, trials=1)
    comparison[0] = replace(comparison[0], p_value=0.4, p_adjusted=0.4)
    comparison._views._pairs[frozenset("ab")] = comparison[0]
    print_comparison(comparison, None, shows_diversity=False, as_jsonl=False)
    stdout = capsys.readouterr().out
    assert stdout.index("is not significant, but some") < stdout.index("aux:pass before")


@pytest.mark.slow
def test_missing_p_value_has_its_reason_in_every_output(write_pair, run_cli, tmp_path):
    paths = write_pair(generate_documents(2, 1, 0, 20), generate_documents(2, 2, 1, 20))
    outputs = "--out", tmp_path / "out", "--report", tmp_path / "page.html"
    status, stdout, _ = run_cli("compare", *paths.values(), "--trials", 1, *outputs)
    (row,) = csv.DictReader((tmp_path / "out/pairs.csv").read_text("utf-8-sig").splitlines())
    assert (status, row["p_value"], row["low"]) == (0, "", "")
    assert row["untested_reason"] in stdout
    assert "aux:pass before" in stdout
    assert not re.search(r"\b(nan|None)\b", stdout)
    page = (tmp_path / "page.html").read_text()
    assert "The constructions are not tested" in page
    assert "not tested</span>" in page


@pytest.mark.slow
def test_long_wide_and_right_to_left_trees_fit_and_can_be_saved(write_pair, open_report):
    def generate_chains(forms, relation):
        return "".join(
            format_sentence(
                (f"{forms[0]}{index}", 0, "root"),
                *((forms[word % len(forms)], 1 + word // 3, relation) for word in range(70)),
            )
            for index in range(24)
        )

    arabic = generate_chains(["كتاب", "المستشفيات", "و"], "nmod:poss")
    mixed = generate_chains(["神奈川県横浜市", "WWW", "i", "mmmm", "Щжюш"], "compound:prt")
    page = open_report(write_pair(arabic, mixed))
    page.locator("#explanation summary").click()
    diagrams = page.evaluate(MEASURE_DIAGRAMS_SCRIPT)
    assert len(diagrams) > 6
    for diagram in diagrams:
        assert (diagram["overlapping"], diagram["clipped"], diagram["isScrolled"]) == (0, 0, False)
        assert diagram["scale"] > 0.95

    saved = ElementTree.fromstring(download_file(page, page.get_by_text("Save SVG").first))
    assert saved.tag == "{http://www.w3.org/2000/svg}svg"
    texts = list(saved.iter("{http://www.w3.org/2000/svg}text"))
    assert sum(text.text == "nmod:poss" for text in texts) == 70
    (first_word,) = (text for text in texts if re.fullmatch(r"كتاب\d+", text.text))
    assert int(first_word.get("x")) > 0.8 * int(saved.get("width"))


@pytest.mark.slow
def test_code_example_marks_construction_and_tables_download(
    write_pair, open_report, tmp_path, monkeypatch
):
    monkeypatch.setattr(comparison_page, "_MAX_UNCOMPRESSED_BYTES", 0)
    padding = "    é = 1\n" * 30
    functions = "".join(f"def g{index}(a):\n{padding}    assert a\n" for index in range(24))
    reference = generate_python_module(6) + functions.replace("assert", "return")
    page = open_report(write_pair(reference, functions, ".py"), out=tmp_path / "out")
    item = page.locator("li", has=page.get_by_text("assert_statement", exact=True))
    assert item.locator("mark").all_text_contents() == ["assert a"]
    saved = ElementTree.fromstring(download_file(page, item.get_by_text("Save SVG")))
    assert "assert a" in "".join(saved.itertext())
    actual = download_file(page, page.get_by_text("keyness.csv", exact=True))
    assert actual == (tmp_path / "out/keyness.csv").read_bytes()


@pytest.mark.slow
def test_bracket_trees_are_drawn_with_their_words(write_pair, open_report):
    texts = (
        "".join(f"(S (NP (DT the) ({tag} word{index})) (VP (VB runs)))\n" for index in range(30))
        for tag in ("NN", "NNS")
    )
    page = open_report(write_pair(*texts, ".mrg"))
    assert "runs" in page.locator("#explanation svg.phrase-diagram").first.text_content()
    assert not any(diagram["overlapping"] for diagram in page.evaluate(MEASURE_DIAGRAMS_SCRIPT))


@pytest.mark.slow
def test_paired_outputs_start_with_most_divergent_translation(
    write_pair, open_report, run_cli, tmp_path
):
    paths = write_pair(*generate_translations(changed_index=17))
    page = open_report(paths, paired=True, out=tmp_path / "out")
    first_item = page.locator("#explanation li").first
    english, swedish = first_item.locator("svg").all_text_contents()
    assert "en17" in english
    assert "changed" in swedish
    rows = list(csv.DictReader((tmp_path / "out/paired.csv").read_text("utf-8-sig").splitlines()))
    assert (len(rows), rows[0]["text_b"]) == (40, "changed tree")
    arguments = "compare", *paths.values(), "--paired", "--trials", 1
    assert "changed tree" in run_cli(*arguments)[1].partition("most divergent translations")[2]
    record = json.loads(run_cli(*arguments, "--format", "jsonl")[1])
    assert len(record["paired"]["sentences"]) == 40
