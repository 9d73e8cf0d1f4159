import json
from urllib.parse import unquote

import jsonschema
import pytest

import treeembed
from tests.conftest import PROJECT, skip_unless_ci
from tests.samples import (
    commit_all,
    format_function,
    format_sentence,
    generate_statements,
    parse_json_output,
)
from treeembed.reports import clone_page

HTML_TEXT = "</pre><script>document.title = 1</script><img src=//example.invalid/x> &lt;"
SPECIAL_FILE_NAME = "<b>[a] é #{0}.py"


@pytest.fixture
def source_directory(tmp_path):
    """A subdirectory of a Git repository, with two functions that are 3 edits apart."""
    directory = tmp_path / "repository/src"
    directory.mkdir(parents=True)
    shared_lines = [f"a = '{HTML_TEXT}'", *generate_statements(0)]
    (directory / "one.py").write_text(format_function("first", [*shared_lines, "return a + b"]))
    second_function = format_function("second", [*shared_lines, "del b", "return a - a"])
    (directory / SPECIAL_FILE_NAME).write_text(f"\n{second_function}")
    commit_all(directory.parent)
    return directory


def open_page(browser, path):
    """Open `path`, and assert that the page requests no other resource."""
    page = browser.new_page(viewport={"width": 1200, "height": 800})
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(path.as_uri())
    assert requested_urls == [path.as_uri()]
    return page


def get_highlighted_texts(page, css_class):
    return page.locator(f"pre mark.{css_class}").all_text_contents()


def test_table_and_jsonl_list_members_and_similarity(source_directory, run_cli):
    (group,) = parse_json_output(run_cli("clones", source_directory, "--format", "jsonl"))
    (pair,) = parse_json_output(run_cli("clones", source_directory, "--pairs", "--format", "jsonl"))
    assert {member["path"] for member in group["members"]} == {"one.py", SPECIAL_FILE_NAME}
    assert pair["edits"] == 3
    assert pair["similarity"] == group["similarity"] > 0.9
    for options in ([], ["--pairs"]):
        exit_status, stdout, stderr = run_cli("clones", source_directory, *options)
        assert exit_status == 0
        assert "one.py:1" in stdout
        assert f"{pair['similarity']:.2f}" in stdout
        assert "of clones among 2 trees" in stderr


@pytest.mark.parametrize(
    ("options", "expected_count"), [([], 1), (["--pairs"], 1), (["--min-similarity", "1"], 0)]
)
def test_sarif_matches_schema_and_uses_repository_relative_paths(
    source_directory, run_cli, options, expected_count
):
    schema = PROJECT / ".tools/sarif-schema.json"
    if not schema.exists():
        skip_unless_ci("the SARIF schema is not installed")
    (log,) = parse_json_output(run_cli("clones", source_directory, "--format", "sarif", *options))
    jsonschema.validate(log, json.loads(schema.read_bytes()))
    results = log["runs"][0]["results"]
    assert len(results) == expected_count
    assert str(source_directory) not in json.dumps(log)
    for result in results:
        start_lines_by_uri = {}
        for location in result["locations"] + result["relatedLocations"]:
            physical_location = location["physicalLocation"]
            uri = physical_location["artifactLocation"]["uri"]
            assert set(uri).isdisjoint(" #<[é")
            start_lines_by_uri[unquote(uri)] = physical_location["region"]["startLine"]
        assert start_lines_by_uri == {"src/one.py": 1, f"src/{SPECIAL_FILE_NAME}": 2}


def test_page_shows_sources_side_by_side_with_edits_highlighted(
    source_directory, tmp_path, browser
):
    (pair,) = treeembed.clones(source_directory, pairs=True, report=tmp_path / "clones.html")
    page = open_page(browser, tmp_path / "clones.html")
    assert page.title() == "1 pair of clones among 2 trees"
    assert page.locator("script, img").count() == 0
    actual_texts = [text.strip() for text in page.locator("pre").all_text_contents()]
    assert actual_texts == [pair.a.text, pair.b.text]
    assert f"{SPECIAL_FILE_NAME}:2" in page.locator("figcaption").first.text_content()
    left_box = page.locator("figure.left").bounding_box()
    right_box = page.locator("figure.right").bounding_box()
    assert left_box["y"] == right_box["y"]
    assert left_box["x"] + left_box["width"] <= right_box["x"]
    assert get_highlighted_texts(page, "unmatched") == ["del", "b"]
    assert get_highlighted_texts(page, "relabelled") == ["-", "+"]
    assert get_highlighted_texts(page, "reworded") == ["second", "a", "first", "b"]
    background_color = page.locator("pre mark.unmatched").first.evaluate(
        "mark => getComputedStyle(mark).backgroundColor"
    )
    assert background_color != "rgba(0, 0, 0, 0)"


def test_page_highlights_edited_words_of_sentences(tmp_path, browser):
    words = [(f"<w{index}>é", index, "obj") for index in range(12)]
    short_sentence = format_sentence(*words, name="short")
    long_sentence = format_sentence(*words, ("more", 1, "det"), name="long")
    (tmp_path / "a.conllu").write_text(short_sentence + long_sentence)
    treeembed.clones(tmp_path / "a.conllu", report=tmp_path / "clones.html")
    page = open_page(browser, tmp_path / "clones.html")
    assert page.locator("pre mark").all_text_contents() == ["more"]
    assert "<w0>é <w1>é" in page.locator("pre").first.text_content()


@pytest.mark.parametrize(
    ("limit_name", "expected"),
    [("MAX_ENTRIES", "1 more group omitted"), ("MAX_LISTED_MEMBERS", "1 more member omitted")],
)
def test_page_counts_items_beyond_limit(
    source_directory, tmp_path, monkeypatch, limit_name, expected
):
    monkeypatch.setattr(clone_page, limit_name, 0)
    treeembed.clones(source_directory, report=tmp_path / "clones.html")
    assert expected in (tmp_path / "clones.html").read_text()


def test_page_of_store_without_text_has_no_listings(source_directory, tmp_path):
    treeembed.embed(source_directory, tmp_path / "store", text=False)
    treeembed.clones(tmp_path / "store", report=tmp_path / "clones.html")
    actual = (tmp_path / "clones.html").read_text()
    assert actual.count("The store does not contain the source text.") == 2
    assert "<pre" not in actual
