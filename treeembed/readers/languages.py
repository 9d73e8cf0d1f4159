"""The table of supported programming languages and their tree-sitter node kinds."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

from treeembed.common.errors import TreeembedError


@dataclass(frozen=True)
class Language:
    """A programming language. Lists of suffixes, node kinds and aliases are space-separated.

    Attributes:
        name: The name that is stored with each tree.
        grammar: The function that returns the tree-sitter grammar, as `module:function`.
        suffixes: The file extensions.
        functions: The node kinds of function definitions.
        scopes: The node kinds whose names qualify the functions inside them. A kind that is also
            in `functions` is a function if it has a body.
        operators: The node kinds whose labels include their operator.
        closures: The node kinds of anonymous functions and blocks.
        closure_rule: Which closures are functions. "outermost": those outside every function, and
            tests. "nested": also those inside one that have a block or a name. "assigned": only
            those that are assigned to a name outside every function.
        aliases: The other names that `get_language` accepts.
        snippet_templates: The `%s` templates in which to try parsing a function that has no file.
        has_macros: Whether a full parse requires a preprocessor. If so, small syntax errors are
            tolerated.
        allows_empty_body: Whether a definition without a body node is a function.
    """

    name: str
    grammar: str
    suffixes: str
    functions: str
    scopes: str
    operators: str
    closures: str = ""
    closure_rule: Literal["outermost", "nested", "assigned"] = "outermost"
    aliases: str = ""
    snippet_templates: tuple[str, ...] = ("%s",)
    has_macros: bool = False
    allows_empty_body: bool = False

    @property
    def definition_kinds(self) -> list[str]:
        return f"{self.functions} {self.closures} {self.scopes}".split()

    @property
    def module_name(self) -> str:
        return self.grammar.partition(":")[0]


_CLASS_TEMPLATE = "class _ { %s\n}"
_C_OPERATORS = "binary_expression unary_expression update_expression assignment_expression"
_JS_FUNCTIONS = (
    "function_declaration generator_function_declaration method_definition class_static_block"
)
_JS_CLOSURES = "arrow_function function_expression generator_function"
_JS_OPERATORS = (
    "binary_expression unary_expression update_expression augmented_assignment_expression"
)
_TS_SCOPES = "class class_declaration abstract_class_declaration internal_module"

# fmt: off
LANGUAGES = (
    Language(
        "python", "tree_sitter_python:language", ".py .pyw",
        functions="function_definition",
        closures="lambda",
        closure_rule="assigned",
        scopes="class_definition",
        operators="binary_operator boolean_operator comparison_operator unary_operator "
                  "augmented_assignment",
        aliases="py python2 python3 py3",
    ),
    Language(
        "java", "tree_sitter_java:language", ".java",
        functions="method_declaration constructor_declaration compact_constructor_declaration "
                  "static_initializer block",
        closures="lambda_expression",
        scopes="class_declaration interface_declaration enum_declaration record_declaration",
        operators=_C_OPERATORS,
        snippet_templates=(_CLASS_TEMPLATE, "%s"),
    ),
    Language(
        "c", "tree_sitter_c:language", ".c .h",
        functions="function_definition",
        scopes="",
        operators=f"{_C_OPERATORS} pointer_expression field_expression",
        has_macros=True,
    ),
    Language(
        "cpp", "tree_sitter_cpp:language", ".cc .cpp .cxx .c++ .hh .hpp .hxx .h++ .ipp .tpp .inl",
        functions="function_definition",
        closures="lambda_expression",
        scopes="class_specifier struct_specifier namespace_definition",
        operators=f"{_C_OPERATORS} pointer_expression field_expression",
        aliases="c++ cxx cc hpp cplusplus",
        has_macros=True,
    ),
    Language(
        "go", "tree_sitter_go:language", ".go",
        functions="function_declaration method_declaration",
        closures="func_literal",
        closure_rule="nested",
        scopes="",
        operators="binary_expression unary_expression assignment_statement",
        aliases="golang",
    ),
    Language(
        "rust", "tree_sitter_rust:language", ".rs",
        functions="function_item",
        closures="closure_expression",
        scopes="impl_item trait_item mod_item macro_definition",
        operators="binary_expression unary_expression compound_assignment_expr range_expression",
        aliases="rs",
    ),
    Language(
        "javascript", "tree_sitter_javascript:language", ".js .mjs .cjs .jsx",
        functions=_JS_FUNCTIONS,
        closures=_JS_CLOSURES,
        closure_rule="nested",
        scopes="class class_declaration",
        operators=_JS_OPERATORS,
        snippet_templates=("%s", _CLASS_TEMPLATE),
        aliases="js jsx mjs cjs node nodejs ecmascript",
    ),
    Language(
        "typescript", "tree_sitter_typescript:language_typescript", ".ts .mts .cts",
        functions=_JS_FUNCTIONS,
        closures=_JS_CLOSURES,
        closure_rule="nested",
        scopes=_TS_SCOPES,
        operators=_JS_OPERATORS,
        snippet_templates=("%s", _CLASS_TEMPLATE),
        aliases="ts",
    ),
    Language(
        "typescript", "tree_sitter_typescript:language_tsx", ".tsx",
        functions=_JS_FUNCTIONS,
        closures=_JS_CLOSURES,
        closure_rule="nested",
        scopes=_TS_SCOPES,
        operators=_JS_OPERATORS,
        snippet_templates=("%s", _CLASS_TEMPLATE),
        aliases="tsx",
    ),
    Language(
        "csharp", "tree_sitter_c_sharp:language", ".cs",
        functions="method_declaration constructor_declaration destructor_declaration "
                  "local_function_statement operator_declaration conversion_operator_declaration "
                  "accessor_declaration property_declaration indexer_declaration",
        closures="lambda_expression anonymous_method_expression",
        scopes="class_declaration struct_declaration interface_declaration record_declaration "
               "namespace_declaration property_declaration indexer_declaration event_declaration",
        operators="binary_expression prefix_unary_expression postfix_unary_expression "
                  "assignment_expression",
        aliases="c# c-sharp c_sharp cs",
        snippet_templates=(_CLASS_TEMPLATE, "%s"),
        has_macros=True,
    ),
    Language(
        "ruby", "tree_sitter_ruby:language", ".rb .rake .gemspec .jbuilder .thor",
        functions="method singleton_method",
        closures="block do_block",
        scopes="class module",
        operators="binary unary operator_assignment range",
        aliases="rb",
        snippet_templates=("%s", "_() %s"),
        allows_empty_body=True,
    ),
    Language(
        "php", "tree_sitter_php:language_php", ".php",
        functions="function_definition method_declaration property_hook",
        closures="anonymous_function arrow_function",
        closure_rule="nested",
        scopes="class_declaration trait_declaration enum_declaration namespace_definition",
        operators="binary_expression unary_op_expression update_expression "
                  "augmented_assignment_expression",
        snippet_templates=("%s", "<?php %s", f"<?php {_CLASS_TEMPLATE}"),
    ),
    Language(
        "kotlin", "tree_sitter_kotlin:language", ".kt .kts",
        functions="function_declaration secondary_constructor anonymous_initializer getter setter",
        closures="lambda_literal anonymous_function",
        scopes="class_declaration object_declaration",
        operators="binary_expression unary_expression assignment range_expression in_expression "
                  "is_expression as_expression",
        aliases="kt kts",
        snippet_templates=("%s\n", _CLASS_TEMPLATE),
    ),
    Language(
        "swift", "tree_sitter_swift:language", ".swift",
        functions="function_declaration init_declaration deinit_declaration computed_property "
                  "computed_getter computed_setter computed_modify willset_clause didset_clause",
        closures="lambda_literal",
        scopes="class_declaration",
        operators="additive_expression multiplicative_expression comparison_expression "
                  "equality_expression conjunction_expression disjunction_expression "
                  "bitwise_operation prefix_expression postfix_expression range_expression "
                  "assignment",
        snippet_templates=("%s", _CLASS_TEMPLATE),
    ),
    Language(
        "scala", "tree_sitter_scala:language", ".scala .sc .sbt",
        functions="function_definition",
        closures="block indented_block case_block lambda_expression",
        scopes="class_definition object_definition trait_definition enum_definition package_object",
        operators="prefix_expression",
        allows_empty_body=True,
    ),
    Language(
        "lua", "tree_sitter_lua:language", ".lua",
        functions="function_declaration",
        closures="function_definition",
        closure_rule="nested",
        scopes="",
        operators="binary_expression unary_expression",
        allows_empty_body=True,
    ),
    Language(
        "bash", "tree_sitter_bash:language", ".sh .bash",
        functions="function_definition",
        scopes="",
        operators="binary_expression unary_expression postfix_expression list",
        aliases="sh shell shellscript",
        allows_empty_body=True,
    ),
)
# fmt: on

LANGUAGES_BY_SUFFIX = {
    suffix: language for language in LANGUAGES for suffix in language.suffixes.split()
}
LANGUAGES_BY_NAME = {
    name: language
    for language in reversed(LANGUAGES)
    for name in (language.name, *language.aliases.split())
}
LANGUAGE_NAMES = tuple(dict.fromkeys(language.name for language in LANGUAGES))


@cache
def split_words(words: str) -> frozenset[str]:
    return frozenset(words.split())


def get_language(name: str) -> Language:
    if language := LANGUAGES_BY_NAME.get(name.lower()):
        return language
    raise TreeembedError(
        f'unknown language "{name}"; the supported languages are {", ".join(LANGUAGE_NAMES)}'
    )
