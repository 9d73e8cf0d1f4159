"""Detection of the statements that a grammar mistakes for function definitions."""

from tree_sitter import Node

from treeembed.readers.definitions import Function
from treeembed.readers.languages import Language

_STATEMENT_KEYWORDS = frozenset({"if", "else", "for", "while", "switch", "catch", "do", "return"})
_C_LANGUAGES = ("c", "cpp")


def is_phantom(function: Function, source: bytes, language: Language) -> bool:
    """Return True for `else if (a) {}`, or a macro with a block such as `FOR_EACH(a) {}`."""
    node = function.node
    if language.name in _C_LANGUAGES and node.type == "function_definition":
        return function.name in _STATEMENT_KEYWORDS or (
            _is_in_statement_block(node) and not _is_gnu_nested_function(node, source, language)
        )
    if function.name not in _STATEMENT_KEYWORDS:
        return False
    if node.type == "method_definition":
        # A keyword is a valid method name in JavaScript.
        return bool(node.parent and node.parent.has_error) and function.name != "catch"
    return language.name in ("java", "csharp")


def _is_in_statement_block(node: Node) -> bool:
    parent = node.parent
    while parent and (parent.type.startswith("preproc_") or parent.is_error):
        parent = parent.parent
    while parent and parent.type.endswith("_statement"):
        parent = parent.parent
        if parent and parent.type in ("function_definition", "lambda_expression"):
            # `MACRO namespace name {...}` parses as a definition whose declarator is a name.
            declarator = parent.child_by_field_name("declarator")
            return declarator is None or declarator.type != "identifier"
        while parent and parent.type.startswith("preproc_"):
            parent = parent.parent
    return False


def _is_gnu_nested_function(node: Node, source: bytes, language: Language) -> bool:
    declarator = node.child_by_field_name("declarator")
    while declarator and declarator.type == "pointer_declarator":
        declarator = declarator.child_by_field_name("declarator")
    parameters = declarator and declarator.child_by_field_name("parameters")
    if language.name != "c" or not parameters or parameters.has_error:
        return False
    return not source.startswith(b"else", node.start_byte) and all(
        parameter.child_by_field_name("declarator")
        or parameter.type != "parameter_declaration"
        or source[parameter.start_byte : parameter.end_byte] == b"void"
        for parameter in parameters.named_children
    )
