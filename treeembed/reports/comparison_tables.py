"""The CSV files of a comparison."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence

from treeembed.common.formatting import escape_control_characters
from treeembed.reports.comparison_text import is_p_value_bound
from treeembed.results.comparison import Comparison, SetPair
from treeembed.results.explanation import MapPoint
from treeembed.results.keyness import Keyness
from treeembed.results.paired import PairedComparison

_TREE_FIELDS = ("path", "start_line", "name", "size", "text")


def encode_csv(rows: Iterable[Iterable[object]]) -> bytes:
    buffer = io.BytesIO()
    with io.TextIOWrapper(buffer, "utf-8-sig", "replace", newline="") as text:
        csv.writer(text).writerows(map(_sanitize_cell, row) for row in rows)
        text.flush()
        return buffer.getvalue()


def _sanitize_cell(value: object) -> object:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    if not isinstance(value, str):
        return None if isinstance(value, float) and math.isnan(value) else value
    text = escape_control_characters(" ".join(value.split()))
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def encode_results_csv(results: Sequence[object]) -> bytes:
    """Return one row for each of `results`, which are instances of one dataclass."""
    return encode_csv([vars(results[0]), *(vars(result).values() for result in results)])


def encode_pairs_csv(comparison: Comparison) -> bytes:
    rows = ([*vars(pair).values(), is_p_value_bound(pair)] for pair in comparison)
    return encode_csv([[*SetPair.__annotations__, "p_is_bound"], *rows])


def encode_matrix_csv(comparison: Comparison, statistic: str) -> bytes:
    matrix = comparison.matrix(statistic).tolist()
    rows = ([name, *row] for name, row in zip(comparison.names, matrix, strict=True))
    return encode_csv([["set", *comparison.names], *rows])


def encode_map_csv(points: Sequence[MapPoint]) -> bytes:
    rows = (
        [point.set, point.x, point.y, *(getattr(point.tree, field) for field in _TREE_FIELDS)]
        for point in points
    )
    return encode_csv([["set", "x", "y", *_TREE_FIELDS], *rows])


def encode_keyness_csv(tables: Sequence[Keyness]) -> bytes:
    def iter_rows() -> Iterator[Sequence[object]]:
        yield ["a", "b", *tables[0].table.column_names, "nodes_a", "nodes_b"]
        for keyness in tables:
            for row in zip(*keyness.table.to_pydict().values(), strict=True):
                cells = map(_round_cell, row)
                yield [keyness.a, keyness.b, *cells, keyness.nodes_a, keyness.nodes_b]

    return encode_csv(iter_rows())


def _round_cell(value: object) -> object:
    return float(f"{value:.6g}") if isinstance(value, float) else value


def encode_sentences_csv(comparison: Comparison, set_names: Iterable[str]) -> bytes:
    """Return each tree with its constructions, each between semicolons for exact text filters."""

    def iter_rows() -> Iterator[Sequence[object]]:
        yield ["set", *_TREE_FIELDS, "constructions"]
        for set_name in set_names:
            for tree, names in comparison.iter_constructions(set_name):
                fields = (getattr(tree, field) for field in _TREE_FIELDS)
                yield [set_name, *fields, f";{';'.join(names)};"]

    return encode_csv(iter_rows())


def encode_paired_csv(results: Iterable[PairedComparison]) -> bytes:
    def iter_rows() -> Iterator[Sequence[object]]:
        yield ["a", "b", "id", "divergence", "location_a", "location_b", "text_a", "text_b"]
        for result in results:
            for pair in result.sentences:
                trees = pair.a.place, pair.b.place, pair.a.text, pair.b.text
                yield [result.a, result.b, pair.id, pair.divergence, *trees]

    return encode_csv(iter_rows())
