import treeembed
from treeembed.common.formatting import format_similarity
from treeembed.reports.excerpts import format_excerpt


def test_format_excerpt_dedents_and_marks_truncation(tmp_path):
    (tmp_path / "a.rb").write_text("class A\n  def f(x)\n    x + 1000000\n  end\nend\n")
    (tree,) = treeembed.read(tmp_path / "a.rb").trees
    assert format_excerpt(tree, 3, 20) == ["def f(x)", "  x + 1000000", "end"]
    assert format_excerpt(tree, 2, 8) == ["def f(x)", "  x + 10...", "... 1 more line"]


def test_format_similarity_does_not_round_up_to_one():
    actual = [format_similarity(similarity) for similarity in (1, 0.999, 0.876)]
    assert actual == ["1.00", "0.99", "0.88"]
