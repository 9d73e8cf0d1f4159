"""Generation of realistic clones: variables renamed, and statements added, deleted or swapped."""

import re
from pathlib import Path
from typing import NamedTuple

from treeembed.readers import syntax
from treeembed.readers.definitions import iter_functions
from treeembed.readers.languages import LANGUAGES_BY_SUFFIX

MIN_NODE_COUNT = 50
MIN_STATEMENT_COUNT = 5
_BLOCK_TYPES = {
    "block",
    "compound_statement",
    "statement_block",
    "statement_list",
    "constructor_body",
    "body_statement",
    "then",
    "else",
    "do",
}
_VARIABLE_TYPES = ("identifier", "variable_name", "implicit_parameter")
_BINDING_TYPE_PATTERN = re.compile(
    r"parameter|declarator$|^assignment$|let_declaration|^for_|_pattern$"
)
_CLASS_TEMPLATE = b"class Copy {\n%s\n}\n"
_FILE_TEMPLATES = {
    ".java": _CLASS_TEMPLATE,
    ".cs": _CLASS_TEMPLATE,
    ".php": b"<?php " + _CLASS_TEMPLATE,
    ".go": b"package copy\n%s\n",
}


class Original(NamedTuple):
    """A function that can be copied.

    Attributes:
        path: The file that contains it.
        start_line: Its first line in that file, counted from 1.
        lines: Its source lines.
        renamed_lines: Its source lines with the local variables renamed.
        statement_line_indices: The index in `lines` of each one-line statement.
        statement_block_ids: The id of each such statement's parent block.
        name: The function name.
        node_count: Its named syntax nodes, without comments.
    """

    path: Path
    start_line: int
    lines: list[bytes]
    renamed_lines: list[bytes]
    statement_line_indices: list[int]
    statement_block_ids: list[int]
    name: str
    node_count: int


def _iter_preorder(root):
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(node.named_children)


def _is_binding(node):
    parent = node.parent
    if parent.type == "expression_list":
        return parent.parent.type in ("short_var_declaration", "range_clause") and (
            parent == parent.parent.child_by_field_name("left")
        )
    operands = [parent.child_by_field_name(field) for field in ("type", "value", "right", "size")]
    is_function_name = parent.type == "function_declarator"
    is_declaration = bool(_BINDING_TYPE_PATTERN.search(parent.type))
    return is_declaration and node not in operands and not is_function_name


def _rename_variables(function, source, start_byte):
    """Return `source` from `start_byte` to the end of `function`, with its variables renamed."""

    def is_member_access(node):
        prefix = source[max(node.start_byte - 2, 0) : node.start_byte]
        return prefix.endswith((b".", b"->", b"::")) and prefix != b".."

    def get_text(node):
        return source[node.start_byte : node.end_byte]

    nodes = list(_iter_preorder(function))
    variables = [
        node for node in nodes if node.type in _VARIABLE_TYPES and not is_member_access(node)
    ]
    # Renaming the variable of `{name}` would also rename the object's property.
    shorthands = {get_text(node) for node in nodes if "shorthand_property" in node.type}
    bound_names = dict.fromkeys(
        get_text(node)
        for node in variables
        if _is_binding(node) and get_text(node) not in shorthands
    )
    new_names = {
        name: (b"$local%d" if name.startswith(b"$") else b"local%d") % index
        for index, name in enumerate(bound_names)
        if name not in (b"self", b"_", b"$this")
    }
    segments = []
    offset = start_byte
    for node in variables:
        segments += source[offset : node.start_byte], new_names.get(get_text(node), get_text(node))
        offset = node.end_byte
    return b"".join([*segments, source[offset : function.end_byte]])


def iter_originals(path, min_nodes=MIN_NODE_COUNT, min_statements=MIN_STATEMENT_COUNT):
    """Yield the outermost functions of `path` that reach `min_nodes` and `min_statements`."""
    source = path.read_bytes().replace(b"\r\n", b"\n")
    language = LANGUAGES_BY_SUFFIX[path.suffix]
    root = syntax.Parser(source, language).parse()
    if root.has_error:
        return
    lines = source.split(b"\n")
    previous_end_byte = 0
    for function in iter_functions(syntax.flatten_tree(root, language), source, language):
        function_node = function.node
        start_row = function_node.start_point.row
        line_start_byte = function_node.start_byte - function_node.start_point.column
        is_first_on_line = not source[line_start_byte : function_node.start_byte].strip()
        is_closure = function_node.type in language.closures.split()
        if line_start_byte < previous_end_byte or not is_first_on_line or is_closure:
            continue
        previous_end_byte = function_node.end_byte
        nodes = [node for node in _iter_preorder(function_node) if "comment" not in node.type]
        statements = [
            node
            for node in nodes[1:]
            if node.parent.type in _BLOCK_TYPES
            and node.type not in _BLOCK_TYPES
            and source[node.start_byte : node.end_byte] == lines[node.start_point.row].strip()
        ]
        if len(nodes) >= min_nodes and len(statements) >= min_statements:
            renamed_source = _rename_variables(function_node, source, line_start_byte)
            yield Original(
                path=path,
                start_line=start_row + 1,
                lines=source[line_start_byte : function_node.end_byte].split(b"\n"),
                renamed_lines=renamed_source.split(b"\n"),
                statement_line_indices=[node.start_point.row - start_row for node in statements],
                statement_block_ids=[node.parent.id for node in statements],
                name=function.name,
                node_count=len(nodes),
            )


def mutate_function(original, edit_fraction, donors, rng):
    """Return a renamed copy of `original` with `edit_fraction` of its one-line statements edited.

    A positive fraction edits at least one statement. Added statements come from `donors`.
    """
    line_groups = [[line] for line in original.renamed_lines]
    statements = list(
        zip(original.statement_line_indices, original.statement_block_ids, strict=True)
    )
    edit_count = max(round(edit_fraction * len(statements)), 1) if edit_fraction else 0
    for line_index, block_id in rng.sample(statements, edit_count):
        line = original.renamed_lines[line_index]
        sibling_indices = [
            index
            for index, sibling_block_id in statements
            if sibling_block_id == block_id and index != line_index and line_groups[index]
        ]
        operation = rng.choice(["add", "delete", "swap"]) if sibling_indices else "add"
        if operation == "add":
            donor = rng.choice(donors)
            statement = donor.lines[rng.choice(donor.statement_line_indices)].lstrip()
            indentation = line[: len(line) - len(line.lstrip())]
            line_groups[line_index].insert(0, indentation + statement)
        elif operation == "delete":
            line_groups[line_index] = line_groups[line_index][:-1]
        else:
            nearest_index = min(sibling_indices, key=lambda index: abs(index - line_index))
            line_groups[line_index], line_groups[nearest_index] = (
                line_groups[nearest_index],
                line_groups[line_index],
            )
    return b"\n".join(line for group in line_groups for line in group)


def wrap_function(code, suffix):
    """Return a `suffix` file that contains the function `code`, inside a class if necessary."""
    if suffix == ".py" and code[:1].isspace():
        return b"class Copy:\n%s\n" % code
    may_be_method = LANGUAGES_BY_SUFFIX[suffix].closures and suffix not in _FILE_TEMPLATES
    if may_be_method and b"function" not in code.partition(b"(")[0]:
        return _CLASS_TEMPLATE % code
    return _FILE_TEMPLATES.get(suffix, b"%s\n") % code
