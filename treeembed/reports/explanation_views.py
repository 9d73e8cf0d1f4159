"""The view models of the explanations on a comparison page, for `templates/explanations.html`."""

from collections.abc import Mapping
from typing import NamedTuple

from treeembed.reports import comparison_text
from treeembed.reports.comparison_content import ReportContent
from treeembed.reports.example_views import ExampleView, build_example_view
from treeembed.results.comparison import SetPair
from treeembed.results.explanation import Construction, Example, Explanation, Move

# With many pairs, this bounds the drawn translations of all pairs together.
_MAX_TRANSLATION_VIEWS = 600


class ConstructionView(NamedTuple):
    construction: Construction
    p_value_statement: str
    example_id: int


class TreePairView(NamedTuple):
    """Two trees side by side. `example_ids` is empty if an earlier view displays both."""

    name: str
    distance: float
    example_ids: tuple[int, ...]


class ExplanationView(NamedTuple):
    pair: SetPair
    pair_key: str
    label_a: str
    label_b: str
    confidence_interval: str
    p_value: str
    overlap_description: str
    note: str | None
    constructions_a: list[ConstructionView]
    constructions_b: list[ConstructionView]
    moves_from_a: list[TreePairView]
    moves_from_b: list[TreePairView]
    paired_divergence: float | None
    translations: list[TreePairView]


def format_pair_key(pair: SetPair, set_indices: Mapping[str, int]) -> str:
    """Return the identifier of `pair` in the page's elements and script data."""
    return f"{set_indices[pair.a]}-{set_indices[pair.b]}"


class ExplanationViewBuilder:
    """Builds the views of explanations, and deduplicates their example trees."""

    def __init__(self, content: ReportContent) -> None:
        self.has_dependency_trees = False
        self.examples: list[ExampleView] = []
        self._content = content
        self._set_indices = content.legend.set_indices
        self._example_ids: dict[str, int] = {}

    def build_view(self, pair: SetPair, explanation: Explanation) -> ExplanationView:
        labels = self._content.legend.labels
        reversed_moves = {
            (move.end.tree.id, move.start.tree.id) for move in explanation.moved_from_a
        }
        in_a = explanation.more_in_a or explanation.untested_in_a
        in_b = explanation.more_in_b or explanation.untested_in_b
        paired = self._content.paired.get(pair)
        return ExplanationView(
            pair=pair,
            pair_key=format_pair_key(pair, self._set_indices),
            label_a=labels[pair.a],
            label_b=labels[pair.b],
            confidence_interval=comparison_text.format_interval(pair.low, pair.high),
            p_value=comparison_text.format_p_value(pair, is_adjusted=True, bound_sign="≤ "),
            overlap_description=comparison_text.describe_overlap(
                self._content.overlaps[pair], labels
            ),
            note=explanation.note,
            constructions_a=list(map(self._build_construction_view, in_a)),
            constructions_b=list(map(self._build_construction_view, in_b)),
            moves_from_a=[self._build_move_view(move, set()) for move in explanation.moved_from_a],
            moves_from_b=[
                self._build_move_view(move, reversed_moves) for move in explanation.moved_from_b
            ],
            paired_divergence=paired.mean_divergence if paired else None,
            translations=self._build_translation_views(pair),
        )

    def _build_construction_view(self, construction: Construction) -> ConstructionView:
        p_value = comparison_text.format_asymptotic_p_value(construction.p_adjusted)
        statement = f"p < {p_value[1:]}" if p_value.startswith("<") else f"p = {p_value}"
        return ConstructionView(
            construction, statement, self._register_example(construction.example)
        )

    def _build_move_view(
        self, move: Move, displayed_tree_ids: set[tuple[str, str]]
    ) -> TreePairView:
        example_ids: tuple[int, ...] = ()
        if (move.start.tree.id, move.end.tree.id) not in displayed_tree_ids:
            example_ids = self._register_example(move.start), self._register_example(move.end)
        return TreePairView(move.start.tree.name, move.distance, example_ids)

    def _build_translation_views(self, pair: SetPair) -> list[TreePairView]:
        paired = self._content.paired.get(pair)
        if paired is None:
            return []
        max_count = max(_MAX_TRANSLATION_VIEWS // len(self._content.explained_pairs), 1)
        return [
            TreePairView(
                sentence.id, sentence.divergence, tuple(map(self._register_example, trees))
            )
            for sentence, trees in zip(paired.sentences, paired.examples[:max_count], strict=False)
        ]

    def _register_example(self, example: Example) -> int:
        """Return the index of `example` in `examples`. Equal examples share one."""
        example_id = self._example_ids.setdefault(repr(example), len(self.examples))
        if example_id == len(self.examples):
            self.examples.append(build_example_view(example))
            self.has_dependency_trees |= example.is_dependency_tree
        return example_id
