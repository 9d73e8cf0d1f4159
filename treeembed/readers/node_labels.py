"""Labels for the meaning that a syntax node has only in its keywords, punctuation or text.

A label is `KIND[:VARIANT]...[ OPERATOR]...`, as in `function_definition:async` or
`binary_operator +`. The most common form of a kind has no variant. Visibility, quoting style and
the names of built-in types are not variants.
"""

import re
from collections.abc import Callable, Mapping
from functools import cache, partial

from tree_sitter import Node

# Returns the label of a node, or None if the node is a comment.
LabelFunction = Callable[[Node], str | None]

_COMMENT_KINDS = frozenset(
    {"line_continuation", "shebang", "shebang_line", "hash_bang_line"}
    | {"preproc_region", "preproc_endregion", "preproc_pragma"}
)
_REGION_PRAGMA = re.compile(rb"#\s*pragma\s+(?:region|endregion|mark)\b")
_OPENING_BRACKETS = frozenset({"(", "[", "(("})
_CLOSING_BRACKETS = frozenset({")", "]", "))"})
# These initializers of a `for` statement include their semicolon.
_TERMINATED_KINDS = frozenset({"declaration", "local_variable_declaration"})
_KOTLIN_KEYWORDS = {word.encode(): word for word in ("true", "false", "null", "break", "continue")}
_MAX_OPERATOR_BYTES = 4
_COMMA = frozenset(",")
# As in `Some(x)`.
_SINGLE_PATTERN_CHILD_COUNT = 4


@cache
def get_kind(label: str) -> str:
    """Return `label` without its variants and operators."""
    return re.split("[ :]", label, maxsplit=1)[0]


def remove_variants(label: str) -> str:
    return re.sub(r"^(\w+):\S+", r"\1", label)


def is_comment_kind(kind: str) -> bool:
    return "comment" in kind or kind in _COMMENT_KINDS


def _label_omitted_operands(separators: frozenset[str], node: Node) -> str:
    """Label `a[:1]` as `slice:omit0`. Trailing omissions, as in `a[1:]`, need no variant."""
    label = node.type
    operand_index = 0
    is_present = False
    omissions = ""
    for child in node.children:
        kind = child.type
        if child.is_named:
            if not child.is_extra:
                label += omissions
                omissions = ""
                is_present = kind not in _TERMINATED_KINDS
                operand_index += not is_present
        elif kind in separators:
            if not is_present:
                omissions += f":omit{operand_index}"
            operand_index += 1
            is_present = False
        elif kind in _OPENING_BRACKETS:
            is_present = False
        elif kind in _CLOSING_BRACKETS:
            break
    return label


def _by_operands(separators: str) -> LabelFunction:
    return partial(_label_omitted_operands, frozenset(separators.split()))


def _label_python_statement(node: Node) -> str | None:
    """A string that is a whole statement is a docstring, unless it interpolates an expression."""
    expression = node.child(0)
    if expression is None or expression.type not in ("string", "concatenated_string"):
        return "expression_statement"
    strings = [expression] if expression.type == "string" else expression.children
    is_evaluated = node.child_count > 1 or any(
        part.type == "interpolation" for string in strings for part in string.children
    )
    return "expression_statement" if is_evaluated else None


def _label_jsx_expression(node: Node) -> str | None:
    has_code = any(child.type != "comment" for child in node.named_children)
    return "jsx_expression" if has_code else None


def _label_jsx_text(node: Node) -> str | None:
    """Text that only a comment separates from the preceding text continues it."""
    previous = node.prev_sibling
    if previous is None or previous.type != "jsx_expression" or _label_jsx_expression(previous):
        return "jsx_text"
    previous = previous.prev_sibling
    return None if previous and previous.type == "jsx_text" else "jsx_text"


def _label_directive(node: Node) -> str | None:
    return None if _REGION_PRAGMA.match(node.text or b"") else "preproc_call"


def _label_go_channel(node: Node) -> str:
    return "channel_type:receive" if node.children[0].type == "<-" else "channel_type"


def _label_rust_pattern(node: Node) -> str:
    """The wildcard `_` is anonymous, so it counts as omitted."""
    is_single = node.child_count <= _SINGLE_PATTERN_CHILD_COUNT
    return node.type if is_single else _label_omitted_operands(_COMMA, node)


def _label_rust_receiver(node: Node) -> str:
    return "self_parameter" if node.children[0].type == "&" else "self_parameter:owned"


def _label_php_boolean(node: Node) -> str:
    return "boolean" if node.end_byte - node.start_byte == len("true") else "boolean:false"


def _label_kotlin_identifier(node: Node) -> str:
    """The grammar parses the keywords of `_KOTLIN_KEYWORDS` as identifiers."""
    if node.end_byte - node.start_byte not in (4, 5, 8):
        return "identifier"
    return _KOTLIN_KEYWORDS.get(node.text or b"", "identifier")


def _get_operator_text(operator: Node) -> str:
    return (operator.text or b"")[:_MAX_OPERATOR_BYTES].decode(errors="ignore")


def _label_named_operator(node: Node) -> str:
    return f"{node.type} {_get_operator_text(node)}"


def _label_scala_infix(node: Node) -> str:
    operator = node.child_by_field_name("operator")
    if operator is None or operator.type != "operator_identifier":
        return "infix_expression"
    return f"infix_expression {_get_operator_text(operator)}"


def _label_bash_variable(node: Node) -> str:
    """Lowercase names are local by convention. `$HOME` and `$1` cannot be renamed."""
    return "variable_name" if (node.text or b"").islower() else "environment_variable"


_C_STYLE_FUNCTIONS = {
    "for_statement": _by_operands(";"),
    "update_expression": _by_operands("++ --"),
}
_C_FUNCTIONS = {**_C_STYLE_FUNCTIONS, "preproc_call": _label_directive}
_JS_FUNCTIONS = {
    "update_expression": _by_operands("++ --"),
    "array_pattern": _by_operands(","),
    "jsx_expression": _label_jsx_expression,
    "jsx_text": _label_jsx_text,
}
# For each language, the node kinds whose label depends on their children or text.
LABEL_FUNCTIONS: Mapping[str, Mapping[str, LabelFunction]] = {
    "python": {"expression_statement": _label_python_statement, "slice": _by_operands(":")},
    "java": _C_STYLE_FUNCTIONS,
    "c": _C_FUNCTIONS,
    "cpp": _C_FUNCTIONS,
    "go": {
        "slice_expression": _by_operands(":"),
        "for_clause": _by_operands(";"),
        "channel_type": _label_go_channel,
    },
    "rust": {
        "range_expression": _by_operands(".. ..= ..."),
        "range_pattern": _by_operands(".. ..= ..."),
        "tuple_pattern": _label_rust_pattern,
        "tuple_struct_pattern": _label_rust_pattern,
        "slice_pattern": _label_rust_pattern,
        "self_parameter": _label_rust_receiver,
    },
    "javascript": _JS_FUNCTIONS,
    "typescript": _JS_FUNCTIONS,
    "csharp": {"for_statement": _by_operands(";"), "range_expression": _by_operands("..")},
    "ruby": {"range": _by_operands(".. ...")},
    "php": {
        **_C_STYLE_FUNCTIONS,
        "list_literal": _by_operands(","),
        "boolean": _label_php_boolean,
    },
    "kotlin": {
        "identifier": _label_kotlin_identifier,
        "unary_expression": _by_operands("++ --"),
        # In the other grammars, the first child of a `variable_declaration` is not the variable.
        "variable_declaration": lambda _: "variable_declarator",
    },
    "swift": {"custom_operator": _label_named_operator},
    "scala": {
        "infix_expression": _label_scala_infix,
        # In C, an `enumerator` is a constant.
        "enumerator": lambda _: "for_in_clause",
    },
    "lua": {},
    "bash": {
        "c_style_for_statement": _by_operands(";"),
        "test_operator": _label_named_operator,
        "variable_name": _label_bash_variable,
    },
}

_C_VARIANTS = {
    "storage_class_specifier": "extern register thread_local",
    "type_qualifier": "volatile _Atomic mutable",
    "preproc_ifdef": "#ifndef",
    "preproc_elifdef": "#elifndef",
}
_JS_VARIANTS = {
    "function_declaration": "async",
    "function_expression": "async",
    "generator_function_declaration": "async",
    "generator_function": "async",
    "arrow_function": "async",
    "method_definition": "async static get set *",
    "field_definition": "static",
    "public_field_definition": "static",
    "for_in_statement": "in await",
    "lexical_declaration": "let",
    "using_declaration": "await",
    "yield_expression": "*",
    "call_expression": "?.",
    "property_signature": "?",
}
# For each language and node kind, the space-separated tokens that become variants of its label.
VARIANT_TOKENS: Mapping[str, Mapping[str, str]] = {
    "python": {
        "function_definition": "async",
        "for_statement": "async",
        "for_in_clause": "async",
        "with_statement": "async",
        "yield": "from",
        "except_clause": "*",
        "splat_pattern": "**",
        "case_pattern": "-",
    },
    "java": {"modifiers": "static synchronized", "method_reference": "new"},
    "c": _C_VARIANTS,
    "cpp": {
        **_C_VARIANTS,
        "delete_expression": "[",
        "reference_declarator": "&&",
        "abstract_reference_declarator": "&&",
        "lambda_default_capture": "=",
        "lambda_capture_specifier": "& *",
        "fold_expression": "+ - * / && || & | <<",
    },
    "go": {
        "channel_type": "<-",
        "range_clause": "=",
        "receive_statement": "=",
        "field_declaration": "*",
    },
    "rust": {
        "boolean_literal": "false",
        "function_modifiers": "const unsafe",
        "closure_expression": "move async",
        "async_block": "move",
        "array_expression": ";",
        "reference_expression": "raw",
        "field_pattern": "ref",
        "range_pattern": "..",
        "token_tree": "== != < <= > >= && || ! + - * / %",
    },
    "javascript": _JS_VARIANTS,
    "typescript": _JS_VARIANTS,
    "csharp": {
        "boolean_literal": "false",
        "modifier": "async static ref out in",
        "argument": "ref out in",
        "accessor_declaration": "set init remove",
        "constructor_initializer": "this",
        "member_access_expression": "base",
        "element_access_expression": "base",
        "return_statement": "this",
        "goto_statement": "case default",
        "foreach_statement": "await",
        "using_statement": "await",
        "local_declaration_statement": "await using",
        "checked_statement": "unchecked",
        "checked_expression": "unchecked",
        "relational_pattern": "< <= >=",
        "order_by_clause": "descending",
    },
    "ruby": {"call": "&."},
    "php": {"relative_scope": "parent static", "yield_expression": "from"},
    "kotlin": {
        "function_modifier": "suspend",
        "property_declaration": "var",
        "navigation_expression": "?. ::",
        "return_expression": "return@",
        "range_test": "!in",
        "type_test": "!is",
    },
    "swift": {
        "boolean_literal": "false",
        "function_declaration": "async",
        "init_declaration": "async ?",
        "property_modifier": "static class",
        "value_binding_pattern": "var",
        "navigation_expression": "?",
        "call_expression": "?",
        "try_operator": "? !",
        "as_operator": "as? as!",
        "for_statement": "await",
        "control_transfer_statement": "break continue yield",
    },
    "scala": {
        "boolean_literal": "false",
        "modifiers": "lazy implicit",
        "for_expression": "yield",
        "enumerator": "=",
    },
    "lua": {},
    "bash": {
        "while_statement": "until",
        "declaration_command": "export readonly declare typeset",
        "variable_assignment": "+=",
        "file_redirect": ">> < >& <& &> &>> >| <&- >&-",
        "expansion": "- :- = := + :+ ? :? # ## % %% / // /# /% ! : ^ ^^ , ,,",
        "process_substitution": ">(",
        "pipeline": "|&",
        "case_item": ";& ;;&",
        "compound_statement": "& ((",
        "do_group": "&",
    },
}
