"""Identification and naming of the function definitions in a syntax tree.

`select_functions` needs only labels and text, so it serves both parsed files and stored trees.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tree_sitter import Node

from treeembed.readers.closures import ClosureContext, find_closure_context, find_property_name
from treeembed.readers.languages import Language, split_words
from treeembed.readers.macros import find_macro_function_name
from treeembed.readers.syntax import FlatSyntaxTree
from treeembed.readers.tree_view import TreeView, decode_name

ANONYMOUS_NAME = "<anonymous>"
MAX_QUALIFIED_NAME_LENGTH = 1000
# A smaller callback, such as `x => x.id`, is a function only if it has a title or a block.
_MIN_CALLBACK_NODES = 6
_MAX_BODY_TITLE_LENGTH = 80
_BLOCK_KINDS = frozenset({"statement_block", "block", "compound_statement"})
_BODY_KINDS = _BLOCK_KINDS | split_words(
    "constructor_body arrow_expression_clause try_statement function_body statements"
)
_CLASS_BODY_KINDS = frozenset({"class_body", "enum_body_declarations", "field_declaration_list"})
_IMPLICIT_NAMES = {
    "anonymous_initializer": "init",
    "block": "init",
    "class_static_block": "static",
    "deinit_declaration": "deinit",
    "indexer_declaration": "this",
    "secondary_constructor": "constructor",
    "static_initializer": "static",
}
# These are qualified by their property, and an empty name stands for the property's own.
_ACCESSOR_NAMES = {
    "computed_getter": "get",
    "computed_modify": "modify",
    "computed_property": "",
    "computed_setter": "set",
    "didset_clause": "didSet",
    "getter": "get",
    "property_hook": "",
    "setter": "set",
    "willset_clause": "willSet",
}
_MAX_ACCESSOR_DEPTH = 2


class Function(NamedTuple):
    """A function definition. `node_index` is the index of `node` in `flat_tree.nodes`."""

    flat_tree: FlatSyntaxTree
    node_index: int
    node: Node
    name: str
    qualified_name: str
    has_syntax_error: bool


@dataclass(slots=True)
class _Candidate:
    """A function, scope or closure. Only a closure has a `context`.

    A closure `is_group` if it contains tests or methods instead of code of its own.
    """

    index: int
    kind: str
    end_index: int
    parent: "_Candidate | None"
    is_function: bool
    context: ClosureContext | None = None
    is_group: bool = False
    qualified_name: str = ""
    is_in_function: bool = False


def iter_functions(
    flat_tree: FlatSyntaxTree, source: bytes, language: Language
) -> Iterator[Function]:
    """Yield the functions among `flat_tree.definitions`, in preorder."""
    nodes = dict(flat_tree.definitions)
    if not nodes:
        return

    def get_declared_name(index: int) -> str:
        return _get_declared_name(nodes[index], source)

    tree = TreeView(flat_tree, source)
    for index, name, qualified_name in select_functions(tree, nodes, language, get_declared_name):
        node = nodes[index]
        has_syntax_error = node.has_error and not language.has_macros
        if has_syntax_error and language.name == "rust":
            has_syntax_error = not _is_in_macro(tree, index)
        yield Function(flat_tree, index, node, name, qualified_name, has_syntax_error)


def is_plain_callback(function: Function, source: bytes, language: Language) -> bool:
    """Return True for a closure like that of `xs.sort_by { |x| x.a + 1 }`.

    It has no name of its own, so it does not stand for the statement around it.
    """
    node = function.node
    if node.type not in split_words(language.closures):
        return False
    if language.closure_rule == "nested" and node.named_children[-1].type in _BLOCK_KINDS:
        return False
    context = find_closure_context(TreeView(function.flat_tree, source), function.node_index)
    return bool(context.callee) and not (context.is_bound or context.has_title or context.is_test)


def _is_in_macro(tree: TreeView, index: int) -> bool:
    """Return True in a Rust macro, where syntax such as `$($x)*` is no error."""
    while index >= 0 and tree.get_kind(index) != "token_tree":
        index = tree.parents[index]
    return index >= 0


def select_functions(
    tree: TreeView,
    indices: Iterable[int],
    language: Language,
    get_declared_name: Callable[[int], str],
) -> Iterator[tuple[int, str, str]]:
    """Yield the index, name and qualified name of each function of `tree`.

    Args:
        tree: The syntax tree. Without text, tests cannot be told from their groups, so both count.
        indices: The nodes whose kind is a function, closure or scope of `language`, in preorder.
        language: The language of `tree`.
        get_declared_name: Returns the name in the declaration at an index, or "".
    """
    for candidate in _collect_candidates(tree, indices, language):
        if parent := candidate.parent:
            candidate.qualified_name = parent.qualified_name
            candidate.is_in_function = parent.is_in_function or (
                parent.is_function and not parent.is_group
            )
        if context := candidate.context:
            candidate.is_function = _is_closure_selected(tree, candidate, context, language)
            if not (candidate.is_function or (candidate.is_group and context.has_title)):
                continue
            path, name = _name_closure(tree, candidate, context, get_declared_name)
        else:
            path, name = _name_declaration(tree, candidate, language, get_declared_name)
        if candidate.qualified_name:
            path = f"{candidate.qualified_name}.{path}"[-MAX_QUALIFIED_NAME_LENGTH:]
        candidate.qualified_name = path
        if candidate.is_function:
            yield candidate.index, name, path


def _collect_candidates(
    tree: TreeView, indices: Iterable[int], language: Language
) -> list[_Candidate]:
    function_kinds = split_words(language.functions)
    closure_kinds = split_words(language.closures)
    scope_kinds = split_words(language.scopes)
    candidates = []
    parent = None
    for index in indices:
        kind = tree.get_kind(index)
        context = find_closure_context(tree, index) if kind in closure_kinds else None
        is_function = kind in function_kinds and _has_body(tree, index, kind, language)
        if not (context or is_function or kind in scope_kinds):
            continue
        while parent and parent.end_index <= index:
            parent = parent.parent
        candidate = _Candidate(index, kind, index + tree.sizes[index], parent, is_function, context)
        candidates.append(candidate)
        if context is None:
            # Ruby's `class_methods do def ... end end`.
            if parent and language.name == "ruby":
                _mark_groups(parent)
        elif context.is_test:
            _mark_groups(parent)
        elif context.has_title and not tree.source:
            _mark_groups(candidate)
        parent = candidate
    return candidates


def _mark_groups(candidate: _Candidate | None) -> None:
    """Mark `candidate` and the callbacks around it as groups, up to the first test."""
    while candidate and not candidate.is_group:
        context = candidate.context
        if context is None or context.is_test or context.is_bound or context.is_definition:
            return
        candidate.is_group = True
        candidate = candidate.parent


def _has_body(tree: TreeView, index: int, kind: str, language: Language) -> bool:
    if language.allows_empty_body:
        return True
    if kind == "block":  # A Java instance initializer.
        return tree.get_kind(tree.parents[index]) in _CLASS_BODY_KINDS
    if kind != "function_definition" and tree.get_kind(tree.get_last_child(index)) in _BODY_KINDS:
        return True
    child_kinds = [tree.get_kind(child) for child in tree.iter_children(index)]
    if kind == "property_hook":
        return "name" in child_kinds[:-1] and child_kinds[-1] != "formal_parameters"
    # In C and C++, `class EXPORT Name {...}` and `MACRO namespace name {...}` parse as functions.
    if language.name in ("c", "cpp") and "identifier" in child_kinds:
        return False
    return not _BODY_KINDS.isdisjoint(child_kinds)


def _is_closure_selected(
    tree: TreeView, candidate: _Candidate, context: ClosureContext, language: Language
) -> bool:
    index = candidate.index
    size = tree.sizes[index]
    if language.closure_rule == "nested":
        if context.is_declared or tree.get_kind(tree.get_last_child(index)) in _BLOCK_KINDS:
            return True
    elif language.closure_rule == "assigned":
        is_assigned = tree.get_kind(tree.parents[index]) == "assignment"
        return is_assigned and not candidate.is_in_function
    if size == 1 or (candidate.is_group and tree.source):
        return False
    if context.is_definition or (context.has_title and not tree.source):
        return True
    is_named = context.is_bound or context.has_title or context.is_test or not tree.source
    return not candidate.is_in_function and (is_named or size >= _MIN_CALLBACK_NODES)


def _name_closure(
    tree: TreeView,
    candidate: _Candidate,
    context: ClosureContext,
    get_declared_name: Callable[[int], str],
) -> tuple[str, str]:
    """Return the closure's part of its qualified name, and its name."""
    if context.is_declared and context.variable:
        return _split_name(context.variable)
    has_own_name = candidate.kind in ("function_expression", "generator_function")
    if has_own_name and (name := get_declared_name(candidate.index)):
        return name, name
    has_variable = context.variable and (
        not candidate.is_in_function or context.is_named_by_variable
    )
    if context.title and (context.is_test or not has_variable):
        return context.title, context.title
    if has_variable:
        return _split_name(context.variable)
    if context.is_test:
        # RSpec also describes `it { is_expected.to be_valid }` by its body.
        body = tree.get_text(tree.get_last_child(candidate.index))[:_MAX_BODY_TITLE_LENGTH]
        return body, body
    return _split_name("" if candidate.is_in_function else context.callee)


def _name_declaration(
    tree: TreeView,
    candidate: _Candidate,
    language: Language,
    get_declared_name: Callable[[int], str],
) -> tuple[str, str]:
    """Return the declaration's part of its qualified name, and its name."""
    index = candidate.index
    if candidate.kind in _ACCESSOR_NAMES:
        return _split_name(_name_accessor(tree, index, candidate.kind))
    if candidate.is_function and language.name in ("c", "cpp"):
        is_member = tree.get_kind(tree.parents[index]) in _CLASS_BODY_KINDS
        if name := find_macro_function_name(tree.source, tree.starts[index], is_member):
            return name, name
    name = _IMPLICIT_NAMES.get(candidate.kind) or get_declared_name(index)
    return _split_name(name.replace(":", ".") if language.name == "lua" else name)


def _name_accessor(tree: TreeView, index: int, kind: str) -> str:
    name = find_property_name(tree, index) if kind == "property_hook" else _ACCESSOR_NAMES[kind]
    owner = index
    for _ in range(_MAX_ACCESSOR_DEPTH):
        owner = tree.parents[owner]
        owner_kind = tree.get_kind(owner)
        if owner_kind == "subscript_declaration":
            return f"subscript.{name}".rstrip(".")
        if owner_kind in ("property_declaration", "property_promotion_parameter"):
            return f"{find_property_name(tree, owner)}.{name}".strip(".")
        if owner < 0:
            break
    return name


def _split_name(dotted_name: str) -> tuple[str, str]:
    dotted_name = dotted_name or ANONYMOUS_NAME
    return dotted_name, dotted_name.rpartition(".")[2] or dotted_name


def _get_declared_name(node: Node, source: bytes) -> str:
    """Return the name that `node` declares, with any receiver or class as a dotted prefix."""

    def get_text(child: Node | None) -> str:
        return "" if child is None else decode_name(source, child.start_byte, child.end_byte)

    get_field = node.child_by_field_name
    if name := get_field("name"):
        if (receiver := get_field("receiver")) and receiver.named_children:
            receiver_type = get_text(receiver.named_children[0].child_by_field_name("type"))
            return f"{receiver_type.lstrip('*')}.{get_text(name)}"
        return get_text(name).strip("`")
    if declarator := get_field("declarator"):
        return get_text(_unwrap_declarator(declarator)).replace("::", ".")
    if operator := get_field("operator"):
        return f"operator{get_text(operator)}"
    return get_text(get_field("type")).strip("`")


def _unwrap_declarator(declarator: Node) -> Node:
    """Return the name inside the pointer, reference and function declarators of C or C++."""
    while declarator.type.endswith("_declarator") and declarator.named_children:
        declarator = declarator.child_by_field_name("declarator") or declarator.named_children[-1]
    return declarator
