"""Parsing with tree-sitter, and conversion of its syntax trees into arrays."""

import importlib
import struct
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import tree_sitter
from tree_sitter import Node, Range

from treeembed.common.arrays import Int32Array, make_readonly_array
from treeembed.common.errors import ParserAbortedError, UnreadableFileError
from treeembed.readers import macros, node_labels
from treeembed.readers.languages import Language
from treeembed.readers.masks import mask_source
from treeembed.trees.traversal import compute_subtree_sizes

PARSE_TIMEOUT_SECONDS = 30.0
MAX_FILE_NODES = 10_000_000

# Columns of `FlatSyntaxTree.nodes`.
LABEL = 0
PARENT = 1
START_BYTE = 2
END_BYTE = 3
_COLUMN_COUNT = 4

# Roles of a node kind. `_SKIPPED` is the only falsy one. A `_TOKEN` is an anonymous node that can
# extend its parent's label.
_SKIPPED = 0
_TOKEN = 1
_PLAIN = 2
_DEFINITION = 3
_COMPUTED_LABEL = 4
_MACRO_ARGUMENTS = 5
# A definition only as a child of one of `_JAVA_CLASS_BODY_KINDS`.
_JAVA_BLOCK = 6
_JAVA_CLASS_BODY_KINDS = ("class_body", "enum_body_declarations")

_ERROR_KIND_ID = 0xFFFF
_PUNCTUATION = frozenset("(){}[],;\"'")
_MAX_MACRO_DEPTH = 8


@dataclass(frozen=True)
class Grammar:
    """A grammar's lookup tables.

    Attributes:
        language: The tree-sitter grammar.
        roles: The role of each kind ID.
        label_codes: The label code of each kind ID.
        codes_by_kind: The label code of each named kind, in the order of the codes.
        kinds: The name of each named kind ID.
        label_suffixes: For each kind ID, what a child token's kind ID appends to its label.
    """

    language: tree_sitter.Language
    roles: list[int]
    label_codes: Int32Array
    codes_by_kind: dict[str, int]
    kinds: dict[int, str]
    label_suffixes: list[Mapping[int, str]]


@dataclass(frozen=True)
class FlatSyntaxTree:
    """A file's named nodes in preorder, without comments.

    `nodes` has the columns `LABEL`, `PARENT`, `START_BYTE` and `END_BYTE`. `definitions` contains
    the index and node of each function, closure and scope.
    """

    nodes: Int32Array
    vocabulary: tuple[str, ...]
    definitions: list[tuple[int, Node]]

    @cached_property
    def subtree_sizes(self) -> Int32Array:
        return compute_subtree_sizes(
            make_readonly_array([0, len(self.nodes)], np.int64),
            make_readonly_array(self.nodes[:, PARENT], np.int32),
        )


@cache
def load_grammar(language: Language) -> Grammar:
    module_name, _, function_name = language.grammar.partition(":")
    grammar = tree_sitter.Language(getattr(importlib.import_module(module_name), function_name)())
    roles_by_kind = dict.fromkeys(node_labels.LABEL_FUNCTIONS[language.name], _COMPUTED_LABEL)
    roles_by_kind |= dict.fromkeys(language.definition_kinds, _DEFINITION)
    if language.name == "rust":
        roles_by_kind["token_tree"] = _MACRO_ARGUMENTS
    elif language.name == "java":
        roles_by_kind["block"] = _JAVA_BLOCK
    kinds = {_ERROR_KIND_ID: "ERROR"}
    tokens = {}
    for kind_id in range(grammar.node_kind_count):
        name = grammar.node_kind_for_id(kind_id) or ""
        if not grammar.node_kind_is_named(kind_id):
            tokens[kind_id] = name
        elif not node_labels.is_comment_kind(name):
            kinds[kind_id] = name
    roles = [_SKIPPED] * (_ERROR_KIND_ID + 1)
    label_codes = np.zeros(_ERROR_KIND_ID + 1, np.int32)
    label_suffixes: list[Mapping[int, str]] = [{}] * (_ERROR_KIND_ID + 1)
    codes_by_kind: dict[str, int] = {}
    for kind_id, kind in kinds.items():
        roles[kind_id] = roles_by_kind.get(kind, _PLAIN)
        label_codes[kind_id] = codes_by_kind.setdefault(kind, len(codes_by_kind))
        label_suffixes[kind_id] = _build_label_suffixes(kind, tokens, language)
        for token_id in label_suffixes[kind_id]:
            roles[token_id] = _TOKEN
    return Grammar(grammar, roles, label_codes, codes_by_kind, kinds, label_suffixes)


def _build_label_suffixes(kind: str, tokens: dict[int, str], language: Language) -> dict[int, str]:
    if kind in language.operators.split():
        return {
            kind_id: f" {token}" for kind_id, token in tokens.items() if token not in _PUNCTUATION
        }
    if variants := node_labels.VARIANT_TOKENS[language.name].get(kind, "").split():
        return {kind_id: f":{token}" for kind_id, token in tokens.items() if token in variants}
    return {}


class Parser:
    """Parses one file. All calls share a limit of `PARSE_TIMEOUT_SECONDS` of CPU time."""

    def __init__(self, source: bytes, language: Language) -> None:
        self.source = source
        self.language = language
        self._parser_input = mask_source(source, language.name)
        self._deadline = time.thread_time() + PARSE_TIMEOUT_SECONDS
        self._wall_clock_deadline = time.monotonic() + PARSE_TIMEOUT_SECONDS

    def parse(self, ranges: Sequence[Range] | None = None) -> Node:
        def read_bytes(offset: int, _point: object) -> bytes:
            return self._parser_input[offset : offset + 4096]

        def is_timed_out(_offset: int, _has_error: bool) -> bool:
            # CPU time cannot exceed wall-clock time, and reading it costs a system call.
            is_late = time.monotonic() >= self._wall_clock_deadline
            return is_late and time.thread_time() > self._deadline

        parser = tree_sitter.Parser(load_grammar(self.language).language, included_ranges=ranges)
        try:
            tree = parser.parse(read_bytes, progress_callback=is_timed_out)
        except ValueError:
            tree = None
        if tree is None or is_timed_out(0, False):
            raise ParserAbortedError(f"parsing took more than {PARSE_TIMEOUT_SECONDS:g} s")
        if tree.root_node.descendant_count > MAX_FILE_NODES:
            raise UnreadableFileError(f"has more than {MAX_FILE_NODES:,} syntax nodes")
        return tree.root_node


def flatten_tree(root: Node, language: Language) -> FlatSyntaxTree:
    builder = _FlatTreeBuilder(root, language)
    builder.append_subtree(root, -_COLUMN_COUNT, 0)
    return builder.build()


class _FlatTreeBuilder:
    """Until `build`, a node is identified by its offset in `_node_values`, and has its kind ID."""

    def __init__(self, root: Node, language: Language) -> None:
        self._root = root
        self._language = language
        self._grammar = load_grammar(language)
        self._label_functions = node_labels.LABEL_FUNCTIONS[language.name]
        self._node_values: list[int] = []
        self._definitions: list[tuple[int, Node]] = []
        # The labels that differ from their node's kind, by node offset.
        self._computed_labels: dict[int, str] = {}
        # The offset of a token's parent, and what the token appends to the parent's label.
        self._suffixes: list[tuple[int, str]] = []
        self._function_end_byte = 0
        self._checked_definition_count = 0

    def append_subtree(self, root: Node, parent_offset: int, macro_depth: int) -> None:
        """Append `root` and its descendants. `macro_depth` counts the Rust macros around it."""
        roles = self._grammar.roles
        label_suffixes = self._grammar.label_suffixes
        node_values = self._node_values
        cursor = root.walk()
        goto_first_child = cursor.goto_first_child
        goto_next_sibling = cursor.goto_next_sibling
        goto_parent = cursor.goto_parent
        while True:
            node: Node = cursor.node  # type: ignore[assignment]
            kind_id = node.kind_id
            if role := roles[kind_id]:
                if role == _PLAIN:
                    node_values += (kind_id, parent_offset, node.start_byte, node.end_byte)
                    if goto_first_child():
                        parent_offset = len(node_values) - _COLUMN_COUNT
                        continue
                elif role == _TOKEN:
                    if kind_id in (suffixes := label_suffixes[node_values[parent_offset]]):
                        self._suffixes.append((parent_offset, suffixes[kind_id]))
                elif self._append_node(node, role, parent_offset, macro_depth) and (
                    goto_first_child()
                ):
                    parent_offset = len(node_values) - _COLUMN_COUNT
                    continue
            while not goto_next_sibling():
                if not goto_parent():
                    return
                parent_offset = node_values[parent_offset + PARENT]

    def _append_node(self, node: Node, role: int, parent_offset: int, macro_depth: int) -> bool:
        """Append `node` unless it is a comment. Return True if its children are to be visited."""
        offset = len(self._node_values)
        kind_id = node.kind_id
        if role == _DEFINITION:
            self._definitions.append((offset // _COLUMN_COUNT, node))
        elif role == _JAVA_BLOCK:
            parent_kind = self._grammar.kinds[self._node_values[parent_offset]]
            if parent_kind in _JAVA_CLASS_BODY_KINDS:
                self._definitions.append((offset // _COLUMN_COUNT, node))
        elif role == _COMPUTED_LABEL:
            kind = self._grammar.kinds[kind_id]
            label = self._label_functions[kind](node)
            if label is None:
                return False
            if label != kind:
                self._computed_labels[offset] = label
        self._node_values += (kind_id, parent_offset, node.start_byte, node.end_byte)
        return role != _MACRO_ARGUMENTS or not self._append_macro_items(node, macro_depth)

    def _append_macro_items(self, token_tree: Node, macro_depth: int) -> bool:
        """Append the Rust items in `token_tree`, the last node, as its children.

        Return False if it has no function. Inside a function, a macro keeps its tokens.
        """
        offset = len(self._node_values) - _COLUMN_COUNT
        parent_kind = self._grammar.kinds[self._node_values[self._node_values[offset + PARENT]]]
        if parent_kind not in ("macro_invocation", "macro_rule") or macro_depth >= _MAX_MACRO_DEPTH:
            return False
        for _, node in self._definitions[self._checked_definition_count :]:
            if node.type == "function_item":
                self._function_end_byte = max(self._function_end_byte, node.end_byte)
        self._checked_definition_count = len(self._definitions)
        if token_tree.start_byte < self._function_end_byte:
            return False
        items = list(macros.parse_rust_items(token_tree, self._parse_range))
        for item in items:
            self.append_subtree(item, offset, macro_depth + 1)
        return bool(items)

    @cached_property
    def _macro_parser(self) -> Parser:
        return Parser(b" " * self._root.start_byte + (self._root.text or b""), self._language)

    def _parse_range(self, source_range: Range) -> Node:
        return self._macro_parser.parse([source_range])

    def build(self) -> FlatSyntaxTree:
        grammar = self._grammar
        labels = self._computed_labels
        for offset, suffix in dict.fromkeys(self._suffixes):
            label = labels.get(offset) or grammar.kinds[self._node_values[offset]]
            labels[offset] = label + suffix
        values = np.empty(len(self._node_values), np.int32)
        # This converts the list twice as fast as NumPy does.
        struct.Struct(f"{len(values)}i").pack_into(values.data, 0, *self._node_values)
        nodes = values.reshape(-1, _COLUMN_COUNT)
        nodes[:, LABEL] = grammar.label_codes.take(nodes[:, LABEL])
        nodes[:, PARENT] //= _COLUMN_COUNT
        codes_by_label = grammar.codes_by_kind.copy()
        writable_values = values.data
        for offset, label in labels.items():
            writable_values[offset] = codes_by_label.setdefault(label, len(codes_by_label))
        return FlatSyntaxTree(nodes, tuple(codes_by_label), self._definitions)
