"""Recognition of test code by its syntax: annotations, base classes and test framework calls."""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from tree_sitter import Node

from treeembed.readers.languages import Language

# `Node.parent` descends from the root, so the cost of visiting all ancestors is quadratic in depth.
_MAX_ANCESTOR_COUNT = 64
_MAX_PRECEDING_SIBLING_COUNT = 32

_NodePredicate = Callable[[Node, bytes], bool]
# Patterns are compiled on first use, because a process needs those of few languages.
_compile_pattern = cache(re.compile)


class _TestSyntax(NamedTuple):
    """The test markers of one language.

    Attributes:
        keywords: Space-separated substrings. Every marker contains at least one of them.
        predicates: For each node kind, a predicate that is True if the node is a test or a suite.
    """

    keywords: bytes
    predicates: dict[str, _NodePredicate]


def _match_start(pattern: bytes) -> _NodePredicate:
    """Return a predicate for a node whose text starts with `pattern`."""
    return lambda node, source: bool(_compile_pattern(pattern).match(source, *node.byte_range))


def _search_children(**patterns_by_kind: bytes) -> _NodePredicate:
    """Return a predicate for a node with a child that contains the pattern of the child's kind."""

    def matches_node(node: Node, source: bytes) -> bool:
        for child in node.named_children:
            pattern = patterns_by_kind.get(child.type)
            if pattern and _compile_pattern(pattern).search(source, *child.byte_range):
                return True
        return False

    return matches_node


def _search_preceding(kinds: str, pattern: bytes) -> _NodePredicate:
    """Return a predicate for a node that follows siblings of `kinds`, one matching `pattern`."""
    matches_sibling = _match_start(pattern)
    sibling_kinds = frozenset(kinds.split())

    def matches_node(node: Node, source: bytes) -> bool:
        for _ in range(_MAX_PRECEDING_SIBLING_COUNT):
            sibling = node.prev_named_sibling
            if sibling is None or sibling.type not in sibling_kinds:
                break
            if matches_sibling(sibling, source):
                return True
            node = sibling
        return False

    return matches_node


def _match_any(*predicates: _NodePredicate) -> _NodePredicate:
    return lambda node, source: any(predicate(node, source) for predicate in predicates)


def _assign_to_kinds(kinds: str, predicate: _NodePredicate) -> dict[str, _NodePredicate]:
    return dict.fromkeys(kinds.split(), predicate)


def _has_inner_test_condition(source: bytes) -> bool:
    """Return True if the Rust file `source` has the inner attribute `#![cfg(test)]`."""
    return b"#![cfg(" in source and bool(_RUST_INNER_CONDITION.search(source))


_JVM_ANNOTATION = (
    rb"@(?:\w+\.)*(?:Test|(?:Parameterized|Repeated|SpringBoot)Test|Test(?:Factory|Template)"
    rb"|(?:Before|After)(?:Each|All|Class|Test|Method)|RunWith|ExtendWith)\b"
)
_TEST_CASE_CLASS = rb"TestCase\b"
_SPEC_CLASS = (
    rb"\b(?:(?:Any|Async)?(?:Fun|Flat|Word|Free|Feature|Prop)(?:Spec|Suite)(?:Like)?"
    rb"|(?:String|Should|Describe|Behavior|Expect|Annotation)Spec|ZIOSpecDefault|CatsEffectSuite"
    rb"|ScalaCheckSuite|\w*TestCase)\b"
)
_C_TEST_MACRO = (
    rb"(?:(?:G?TEST|TYPED_TEST)(?:_[FP])?|(?:TEMPLATE_|DOCTEST_|CATCH_)?(?:TEST_CASE|SCENARIO)\w*"
    rb"|BOOST_(?:AUTO|FIXTURE|DATA)_TEST_CASE\w*|START_TEST|TEST_METHOD|ZTEST\w*|Test)\s*\("
)
_C_SYNTAX = _TestSyntax(
    b"TEST Test( SCENARIO",
    {
        **_assign_to_kinds(
            "function_definition expression_statement call_expression", _match_start(_C_TEST_MACRO)
        ),
        # The grammars parse `TEST_CASE("title") {...}` as a call that is followed by a block.
        "compound_statement": _search_preceding(
            "expression_statement call_expression", _C_TEST_MACRO + rb"[^;]*\)\Z"
        ),
    },
)
_JAVASCRIPT_SYNTAX = _TestSyntax(
    b"describe suite test it( it. Each( All(",
    {
        "call_expression": _match_start(
            rb"(?:[fx]?describe|suite|[fx]?it|x?test|(?:Deno|QUnit)\.test)"
            rb"(?:\.(?:only|skip|todo|concurrent|serial|sequential|failing|describe))*"
            rb"""(?:\s*\(\s*['"`]|\.(?:each|skipIf|runIf)\b)"""
            rb"|describe\s*\(\s*[\w.]+\s*,\s*(?:function\s*)?\(\)|Deno\.test\s*\("
            rb"|(?:before|after)(?:Each|All)\s*\("
        )
    },
)
_RUST_CONDITION = rb"cfg\(\s*(?:all\((?:[^(),]*+(?:\([^()]*+\)\s*)?,)*?\s*)?test\s*[,)]"
_RUST_ATTRIBUTE = (
    rb"#\[\s*(?:(?:\w+::)*(?:(?:\w+_)?test|rstest|proptest|test_case|quickcheck|bench)\s*[\](]|%s)"
    % _RUST_CONDITION
)
_PHP_TEST_METHOD = _match_any(
    _search_children(attribute_list=rb"[\[,\\]\s*Test\s*[\],]"),
    _search_preceding("comment", rb"(?s)/\*\*.*?[\s*]@test\b"),
)
_SYNTAX_BY_LANGUAGE = {
    "python": _TestSyntax(
        b"TestCase pytest",
        {
            "class_definition": _search_children(argument_list=_TEST_CASE_CLASS),
            "decorated_definition": _search_children(
                decorator=rb"@pytest(?:_asyncio)?\.(?:fixture\b|mark\.)"
            ),
        },
    ),
    "java": _TestSyntax(
        b"Test @Before @After @RunWith @ExtendWith",
        _assign_to_kinds(
            "method_declaration class_declaration",
            _search_children(modifiers=_JVM_ANNOTATION, superclass=_TEST_CASE_CLASS),
        ),
    ),
    "kotlin": _TestSyntax(
        b"Test Spec @Before @After @RunWith @ExtendWith",
        _assign_to_kinds(
            "function_declaration class_declaration object_declaration",
            _search_children(
                modifiers=_JVM_ANNOTATION, delegation_specifiers=rb"%s\s*[({]" % _SPEC_CLASS
            ),
        ),
    ),
    "scala": _TestSyntax(
        b"Test Spec Suite @Before @After @RunWith",
        _assign_to_kinds(
            "function_definition class_definition object_definition trait_definition",
            _search_children(annotation=_JVM_ANNOTATION, extends_clause=_SPEC_CLASS),
        ),
    ),
    "swift": _TestSyntax(
        b"Test @Suite Spec",
        _assign_to_kinds(
            "function_declaration class_declaration",
            _search_children(
                modifiers=rb"@(?:Test|Suite)\b",
                inheritance_specifier=rb"(?:TestCase|QuickSpec|AsyncSpec)\b",
            ),
        ),
    ),
    "csharp": _TestSyntax(
        b"Test Fact Theory SetUp TearDown",
        _assign_to_kinds(
            "method_declaration class_declaration",
            _search_children(
                attribute_list=rb"[\[,]\s*(?:\w+\.)*(?:\w*(?:Fact|Theory)|(?:Data)?TestMethod"
                rb"|Test(?:Case|CaseSource|Fixture|Class|Initialize|Cleanup)?|UnityTest"
                rb"|(?:OneTime)?(?:SetUp|TearDown))(?:Attribute)?\s*[\](,]"
            ),
        ),
    ),
    "c": _C_SYNTAX,
    "cpp": _C_SYNTAX,
    "go": _TestSyntax(
        b"*testing.",
        {
            "function_declaration": _match_start(
                rb"func (?:Test|Benchmark|Fuzz)\w*\(\w+ \*testing\."
            )
        },
    ),
    "rust": _TestSyntax(
        b"test bench] quickcheck]",
        {
            **_assign_to_kinds(
                "function_item mod_item impl_item trait_item macro_invocation",
                _search_preceding("attribute_item line_comment block_comment", _RUST_ATTRIBUTE),
            ),
            "source_file": lambda node, source: _has_inner_test_condition(source),
        },
    ),
    "javascript": _JAVASCRIPT_SYNTAX,
    "typescript": _JAVASCRIPT_SYNTAX,
    "ruby": _TestSyntax(
        b"Test RSpec describe shared_ test it",
        {
            "class": _search_children(superclass=rb"(?:TestCase|Minitest::\w+|IntegrationTest)\b"),
            "call": _match_start(
                rb"RSpec\.(?:describe|feature|shared_)|(?:describe|shared_(?:examples|context)\w*)"
                rb"""[ (]+['"A-Z:]|(?:it|test)[ (]+['"]"""
            ),
        },
    ),
    "php": _TestSyntax(
        b"Test test it( describe(",
        {
            "class_declaration": _search_children(base_clause=_TEST_CASE_CLASS),
            "method_declaration": _PHP_TEST_METHOD,
            "function_call_expression": _match_start(rb"""(?:it|test|describe)\(\s*['"]"""),
        },
    ),
    "lua": _TestSyntax(
        b"describe it( test( _each(",
        {
            "function_call": _match_start(
                rb"""(?:describe|it|test)\s*\(\s*['"\[]|(?:before|after)_each\s*\("""
            )
        },
    ),
    "bash": _TestSyntax(
        b"@test",
        _assign_to_kinds(
            "function_definition command", _match_start(rb"@test\s|[^\n{]*\{[ \t]*#[ \t]*@test\b")
        ),
    ),
}
_RUST_INNER_CONDITION = re.compile(rb"^#!\[%s" % _RUST_CONDITION, re.MULTILINE)


class TestCodeClassifier:
    """Classifies the nodes that were parsed from `source`. Paths and names are not considered."""

    __test__ = False  # Not a test class for pytest.

    def __init__(self, source: bytes, language: Language) -> None:
        self._source = source
        keywords, predicates = _SYNTAX_BY_LANGUAGE[language.name]
        has_keyword = any(map(source.__contains__, keywords.split()))
        self._predicates = predicates if has_keyword else {}
        self._unmarked_nodes: set[Node] = set()
        self._last_test_range = range(0)

    def is_test(self, node: Node) -> bool:
        """Return True if the syntax of `node`, or of an ancestor, marks it as a test."""
        if not self._predicates:
            return False
        if node.start_byte in self._last_test_range and node.end_byte <= self._last_test_range.stop:
            return True
        ancestors = [node]
        while len(ancestors) < _MAX_ANCESTOR_COUNT:
            parent = ancestors[-1].parent
            if parent is None or parent in self._unmarked_nodes:
                break
            ancestors.append(parent)
        for ancestor in reversed(ancestors):
            predicate = self._predicates.get(ancestor.type)
            if predicate and predicate(ancestor, self._source):
                self._last_test_range = range(*ancestor.byte_range)
                return True
            self._unmarked_nodes.add(ancestor)
        return False
