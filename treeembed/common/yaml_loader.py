"""A YAML loader that reports every invalid document as a `YAMLError` with a line number."""

from typing import Any

import yaml
from yaml.composer import ComposerError
from yaml.constructor import ConstructorError

MAX_NESTING_DEPTH = 64
MAX_ALIASED_NODE_COUNT = 1_000_000


class BoundedLoader(yaml.SafeLoader):
    """Limits the depth and the size that a document has once its aliases are expanded."""

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self._depth = 0
        self._aliased_node_count = 0
        self._heights: dict[yaml.Node, int] = {}
        self._expanded_sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event = self.peek_event()
        mark: Any = event.start_mark
        self._depth += 1
        _require_depth(self._depth, mark)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            children = _list_children(node)
            self._heights[node] = 1 + max((self._heights[child] for child in children), default=0)
            self._expanded_sizes[node] = 1 + sum(self._expanded_sizes[child] for child in children)
            return node
        if node not in self._heights:
            problem = f"the alias *{event.anchor} is inside its own anchor"
            raise ComposerError(problem=problem, problem_mark=mark)
        _require_depth(self._depth + self._heights[node], mark)
        self._aliased_node_count += self._expanded_sizes[node]
        if self._aliased_node_count > MAX_ALIASED_NODE_COUNT:
            problem = f"aliases expand to more than {MAX_ALIASED_NODE_COUNT:,} values"
            raise ComposerError(problem=problem, problem_mark=mark)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError):
            # PyYAML raises these for a scalar such as `2027-13-45` or `!!bool maybe`.
            problem = f"invalid {node.tag.rpartition(':')[2]} value"
            raise ConstructorError(problem=problem, problem_mark=node.start_mark) from None


def _list_children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _require_depth(depth: int, mark: Any) -> None:
    if depth > MAX_NESTING_DEPTH:
        problem = f"values are nested more than {MAX_NESTING_DEPTH} levels deep"
        raise ComposerError(problem=problem, problem_mark=mark)
