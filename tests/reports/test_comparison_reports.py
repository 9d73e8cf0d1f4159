import csv
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

import treeembed
from tests.samples import generate_treebank
from treeembed import TreeembedError
from treeembed.readers.set_metadata import read_metadata
from treeembed.reports import figures, pair_selection
from treeembed.reports.comparison_figures import plot_tree_map
from treeembed.reports.dendrogram import compute_linkage, compute_support, format_newick
from treeembed.reports.legend import Legend, create_palette
from treeembed.results.explanation import MapPoint

# Text with a special meaning in spreadsheets, HTML and TeX.
SPECIAL_WORD = "=1+1</script><img/src=x/onerror=document.title='hacked'>$x^$"
SPECIAL_LABEL = "<b>it's $\\x$"


@pytest.fixture(scope="module")
def comparison_report(tmp_path_factory):
    """A comparison of three sets, and the directory with its input, `page.html` and `out/`."""
    directory = tmp_path_factory.mktemp("report")
    for seed, name in enumerate("abc"):
        text = generate_treebank(80, seed, longest=10 + 3 * seed).replace(
            "\tw1\t", f"\t{SPECIAL_WORD}\t"
        )
        (directory / f"{name}.conllu").write_text(text)
    metadata = f"name,label,family\na,{SPECIAL_LABEL},_one\nb,,_one\n+c,C,two\n"
    (directory / "sets.csv").write_text(metadata)
    comparison = treeembed.compare(
        {"a": directory / "a.conllu", "b": directory / "b.conllu", "+c": directory / "c.conllu"},
        match_lengths=True,
        trials=2,
        report=directory / "page.html",
        out=directory / "out",
        metadata=directory / "sets.csv",
    )
    return comparison, directory


def read_tooltip(page, figure_id, x, y):
    """Hover at `x` and `y`, which are fractions of the figure's size from its bottom left."""
    figure = page.locator(f"#{figure_id} > svg")
    box = figure.bounding_box()
    figure.hover(position={"x": x * box["width"], "y": (1 - y) * box["height"]})
    return page.locator("#tooltip").text_content()


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.slow
def test_page_is_interactive_and_escapes_input_text(browser, comparison_report):
    comparison, directory = comparison_report
    page = browser.new_page()
    errors = []
    requested_urls = []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto((directory / "page.html").as_uri())
    assert SPECIAL_LABEL in page.locator("#heat-map").text_content()
    assert page.locator("#heat-map-unmatched > svg").count() == 1

    tooltip_data = page.evaluate("JSON.parse(document.getElementById('tooltip-data').textContent)")
    assert SPECIAL_WORD in read_tooltip(page, "map", *tooltip_data["points"][0][:2])
    heat_map = tooltip_data["heatMaps"]["heat-map"]
    left, bottom, width, height = heat_map["bounds"]
    tooltip = read_tooltip(page, "heat-map", left + 0.1 * width, bottom + 0.1 * height)
    corner_names = {comparison.names[heat_map["setIndices"][index]] for index in (0, -1)}
    (pair,) = (pair for pair in comparison if {pair.a, pair.b} == corner_names)
    assert f"divergence {pair.divergence:.3g} " in tooltip

    page.mouse.down()
    page.mouse.up()
    assert f"Divergence {pair.divergence:.3f}" in page.locator("#explanation").text_content()
    assert SPECIAL_WORD in page.locator("#explanation svg.arc-diagram").first.text_content()
    with page.expect_download() as download:
        page.get_by_text("heat-map.png").click()
    assert download.value.path().read_bytes() == (directory / "out/heat-map.png").read_bytes()
    assert page.title() == "3 sets of trees compared"
    assert page.locator("img").count() == 0
    assert errors == []
    assert all(url.startswith(("file:", "data:")) for url in requested_urls)


def test_page_lists_excluded_sets_and_limits_explained_pairs(
    comparison_report, tmp_path, monkeypatch
):
    _, directory = comparison_report
    (tmp_path / "small.conllu").write_text(generate_treebank(1))
    sets = {name: directory / f"{name}.conllu" for name in "abc"}
    sets["x&y"] = tmp_path / "small.conllu"
    monkeypatch.setattr(pair_selection, "MAX_COMPLETE_PAIRS", 1)
    monkeypatch.setattr(pair_selection, "MAX_EXPLAINED_PAIRS", 1)
    treeembed.compare(sets, trials=1, sample=20, report=tmp_path / "page.html")
    actual = (tmp_path / "page.html").read_text()
    assert "<li>x&amp;y: " in actual
    assert actual.count("<option ") == 2
    assert "--explain A B" in actual
    assert 'download="keyness-top.csv"' in actual
    assert 'download="keyness.csv"' not in actual


def test_output_files_contain_results_and_escape_formulas(comparison_report):
    comparison, directory = comparison_report
    header, *rows = read_csv(directory / "out/divergence.csv")
    assert header == ["set", "a", "b", "'+c"]
    assert np.array(rows)[:, 1:].astype(float).tolist() == comparison.matrix().tolist()
    assert all(row[-1].startswith("'=1+1") for row in read_csv(directory / "out/map.csv")[1:])
    for name in ("heat-map", "map", "diameters"):
        assert "_one" in list(ElementTree.parse(directory / f"out/{name}.svg").getroot().itertext())
    assert re.search(r"\)\d+:", (directory / "out/dendrogram.nwk").read_text())
    _, *rows = read_csv(directory / "out/jensen-shannon.csv")
    assert float(rows[0][2]) == comparison[0].jensen_shannon
    assert "'<b>it''s $\\x$':" in (directory / "out/dendrogram.nwk").read_text()


def test_diameters_are_monotonic_and_bounded_by_maximum_distance(comparison_report):
    _, directory = comparison_report
    sets = {name: directory / f"{name}.conllu" for name in "ab"}
    comparison = treeembed.compare(sets, model="paper", trials=1)
    forest = treeembed.read(directory / "a.conllu").forest
    all_vectors = treeembed.encode(forest, model="paper")
    diameters_by_size = comparison.diameters()["a"]
    for max_size, diameter in diameters_by_size.items():
        vectors = all_vectors[forest.tree_sizes <= max_size]
        assert diameter <= np.linalg.norm(vectors[:, None] - vectors, axis=2).max() + 0.05
    diameters = list(diameters_by_size.values())
    assert diameters == sorted(diameters)
    assert diameters[-1] > 1


def test_format_newick_preserves_merge_heights():
    linkage = hierarchy.linkage([2.0, 6, 8], "average")
    assert format_newick(linkage, "abc") == "('c':3.5,('a':1,'b':1):2.5);\n"
    assert format_newick(linkage, "abc", [87]) == "('c':3.5,('a':1,'b':1)87:2.5);\n"


def test_support_is_percentage_of_replicates_that_resolve_the_cluster():
    agreeing, conflicting = squareform([2.0, 6, 8]), squareform([6.0, 2, 8])
    unresolved = squareform([-1.0, -2, -3])
    replicates = np.array([agreeing, agreeing, agreeing, conflicting, unresolved])
    assert compute_support(compute_linkage(agreeing), replicates) == [60]


def test_plot_tree_map_zooms_on_close_centroids_and_labels_only_plotted_sets():
    labels = {name: name for name in "abcdefg"}
    colors = dict(zip(labels, create_palette(7), strict=False))
    legend = Legend(labels, groups=labels, colors=colors, has_groups=False)
    rng = np.random.default_rng(0)
    points = [MapPoint(name, None, *rng.normal(size=2)) for name in "abcdef" * 200]
    figure = plot_tree_map(points, legend)
    _, zoomed_axes = figure.axes
    for texts in (zoomed_axes.texts, figure.legends[0].texts):
        assert sorted(text.get_text() for text in texts) == list("abcdef")


def test_add_point_labels_avoids_overlaps_among_dense_points():
    with figures.use_report_style():
        axes = figures.create_figure(6, 6).subplots()
        axes.set(xlim=(-1, 1), ylim=(-1, 1))
        points = np.random.default_rng(0).normal(0, 0.08, (25, 2))
        labels = figures.add_point_labels(axes, points, [f"word {index}" for index in range(25)])
        boxes = [label.get_window_extent() for label in labels]
    # Each box overlaps only itself.
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 25


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffName;Family\r\nä;x\r\n;\r\n".encode(),
        "\nname\tfamily\nä \t x".encode(),
        '"name","family"\n"ä","x",\n'.encode(),
    ],
)
def test_read_metadata_accepts_spreadsheet_dialects(tmp_path, content):
    (tmp_path / "m.csv").write_bytes(content)
    assert read_metadata(str(tmp_path / "m.csv")).rows == {"ä": ("ä", "x")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,family\nä,x".encode("utf-16"), "not UTF-8"),
        (b"", "first line"),
        (b"name,family\na,x\na,y", "twice"),
        (b"name,family\na,x,y", "more cells"),
    ],
)
def test_read_metadata_reports_cause_of_invalid_file(tmp_path, content, message):
    (tmp_path / "m.csv").write_bytes(content)
    with pytest.raises(TreeembedError, match=re.escape(message)):
        read_metadata(str(tmp_path / "m.csv"))
