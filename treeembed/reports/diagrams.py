"""The drawing primitives of tree diagrams. All coordinates are in pixels."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

TextStyle = Literal["word", "label"]
FONT_SIZES: dict[TextStyle, int] = {"word": 14, "label": 11}
_WIDE_LETTERS = frozenset("mwMWшщжюфыШЩЖЮФЫ@%…—")
_NARROW_LETTERS = frozenset("ijlft.,:;'!|()")


class DiagramText(NamedTuple):
    """`x` is the center of `content`, and `y` its baseline."""

    x: int
    y: int
    content: str


class DiagramLayer(NamedTuple):
    """The elements of one color. `lines` and `arrowheads` are SVG path data."""

    is_highlighted: bool
    lines: str
    arrowheads: str
    words: tuple[DiagramText, ...]
    labels: tuple[DiagramText, ...]


class Diagram(NamedTuple):
    width: int
    height: int
    is_right_to_left: bool
    layers: tuple[DiagramLayer, ...]


class DiagramBuilder:
    """Collects the elements of a `Diagram`. If `is_right_to_left`, it mirrors their positions."""

    def __init__(self, width: float, is_right_to_left: bool) -> None:
        self._width = round(width)
        self._is_right_to_left = is_right_to_left
        self._lines: dict[bool, str] = defaultdict(str)
        self._arrowheads: dict[bool, str] = defaultdict(str)
        self._texts: dict[tuple[TextStyle, bool], list[DiagramText]] = defaultdict(list)

    def add_line(self, points: Iterable[tuple[float, float]], is_highlighted: bool) -> None:
        coordinates = (f"{self._transform_x(x)} {y:.0f}" for x, y in points)
        self._lines[is_highlighted] += f"M{'L'.join(coordinates)}"

    def add_arrowhead(self, x: float, y: float, is_highlighted: bool) -> None:
        """Add an arrowhead that points down to (`x`, `y`)."""
        self._arrowheads[is_highlighted] += f"M{self._transform_x(x)} {y + 1:.0f}l-3-6h6z"

    def add_text(
        self, x: float, y: float, content: str, style: TextStyle, is_highlighted: bool
    ) -> None:
        if content:
            text = DiagramText(self._transform_x(x), round(y), content)
            self._texts[style, is_highlighted].append(text)

    def build_diagram(self, height: float) -> Diagram:
        layers = tuple(
            DiagramLayer(
                is_highlighted,
                self._lines[is_highlighted],
                self._arrowheads[is_highlighted],
                tuple(self._texts["word", is_highlighted]),
                tuple(self._texts["label", is_highlighted]),
            )
            for is_highlighted in (False, True)
        )
        return Diagram(self._width, round(height), self._is_right_to_left, layers)

    def _transform_x(self, x: float) -> int:
        return round(self._width - x if self._is_right_to_left else x)


def estimate_text_width(text: str, style: TextStyle) -> float:
    """Return an upper estimate for common sans-serif fonts, since the viewer chooses the font."""
    return FONT_SIZES[style] * sum(map(_estimate_character_ems, text))


def _estimate_character_ems(character: str) -> float:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    if character in _WIDE_LETTERS or unicodedata.east_asian_width(character) in "WF":
        return 1
    if character in _NARROW_LETTERS:
        return 0.36
    is_uncased_letter = character.isalpha() and not character.islower()
    return 0.76 if is_uncased_letter else 0.62


def is_right_to_left(words: Iterable[str]) -> bool:
    """Return whether most strongly directional characters of `words` are right-to-left."""
    classes = [unicodedata.bidirectional(character) for word in words for character in word]
    return classes.count("R") + classes.count("AL") > classes.count("L")
