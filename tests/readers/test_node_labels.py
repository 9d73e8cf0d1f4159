import pytest

from tests.samples import convert_to_lists, parse_content

TEMPLATES = {
    "py": "def f(a):\n    %s\n",
    "js": "function f(a) { %s }",
    "tsx": "function f(a) { %s }",
    "java": "class A { void f() { %s } }",
    "c": "void f(void) {\n%s\n}",
    "cpp": "void f() {\n%s\n}",
    "go": "package p\nfunc f() { %s }",
    "rs": "fn f() { %s }",
    "cs": "class A { void F() {\n%s\n} }",
    "rb": "def f\n  %s\nend",
    "php": "<?php function f() { %s }",
    "kt": "fun f() {\n  %s\n}\n",
    "swift": "func f() {\n  %s\n}\n",
    "scala": "def f() = {\n  %s\n}\n",
    "lua": "function f() %s end",
    "sh": "f() {\n  %s\n}\n",
}
# In each row, the first statement has the common form, and all differ in meaning.
DISTINCT_STATEMENTS = [
    ("py", "def g(): pass", "async def g(): pass"),
    ("py", "a[1:]", "a[:1]", "a[::1]"),
    ("py", "a[1:2]", "a[1::2]", "a[:1:2]"),
    ("py", "yield a", "yield from a"),
    ("py", "with a: pass", "async with a: pass"),
    ("py", "[b for b in a]", "[b async for b in a]"),
    ("js", "for (const b of a) {}", "for (const b in a) {}", "for await (const b of a) {}"),
    ("js", "g(() => 1)", "g(async () => 1)"),
    ("js", "x = { b() {} }", "x = { get b() {} }", "x = { *b() {} }"),
    ("js", "yield a", "yield* a"),
    ("js", "[b] = a", "[, b] = a"),
    ("tsx", "const b = 1", "let b = 1"),
    ("tsx", "a()", "a?.()"),
    ("java", "g(i++);", "g(++i);"),
    ("java", "for (int i = 0; a(); ) {}", "for (int i = 0; ; a()) {}"),
    ("c", "for (a;;) {}", "for (;a;) {}", "for (;;a) {}"),
    ("cpp", "delete a;", "delete[] a;"),
    ("cpp", "g([&] {});", "g([=] {});"),
    ("go", "g(a[1:])", "g(a[:1])"),
    ("go", "var a chan T", "var a chan<- T", "var a <-chan T"),
    ("rs", "g(1..)", "g(..1)"),
    ("rs", "true", "false"),
    ("rs", "g(|| a)", "g(move || a)"),
    ("rs", "[a, 2]", "[a; 2]"),
    ("rs", "let (b, _) = a;", "let (_, b) = a;"),
    ("rs", "assert!(a, b)", "assert!(a == b)", "assert!(a != b)"),
    ("cs", "G(a);", "G(ref a);", "G(out a);"),
    ("cs", "this.G();", "base.G();"),
    ("cs", "return true;", "return false;"),
    ("cs", "var a = G();", "using var a = G();"),
    ("rb", "a.b", "a&.b"),
    ("rb", "g((1..))", "g((..1))"),
    ("php", "return TRUE;", "return FALSE;"),
    ("php", "self::g();", "parent::g();", "static::g();"),
    ("php", "yield $a;", "yield from $a;"),
    ("kt", "g(a)", "g(true)", "g(false)", "g(null)"),
    ("kt", "g(a.b)", "g(a?.b)", "g(a::b)"),
    ("kt", "g(a + b)", "g(a - b)", "g(a in b)", "g(a !in b)"),
    ("cs", "goto a;", "goto case a;"),
    ("swift", "try g()", "try? g()", "try! g()"),
    ("swift", "return", "break", "continue"),
    ("swift", "let a = b + c", "var a = b + c", "let a = b - c"),
    ("scala", "a max b", "a + b", "a - b"),
    ("scala", "for (a <- b) g(a)", "for (a <- b) yield g(a)"),
    ("lua", "return a + b", "return a - b"),
    ("sh", "while a; do b; done", "until a; do b; done"),
    ("sh", "a > b", "a >> b", "a < b"),
    ("sh", "a && b", "a || b"),
    ("sh", "[ -f a ]", "[ -d a ]"),
]


def read_tree(suffix, statement):
    result = parse_content(TEMPLATES[suffix] % statement, f"a.{suffix}")
    assert not result.rejects
    parents, labels = convert_to_lists(result.forest)[0]
    return tuple(parents), tuple(labels)


@pytest.mark.parametrize("row", DISTINCT_STATEMENTS, ids=lambda row: " ".join(row[:2]))
def test_statements_with_different_meanings_have_different_trees(row):
    suffix, *statements = row
    trees = [read_tree(suffix, statement) for statement in statements]
    assert len(set(trees)) == len(statements)
    assert not [label for label in trees[0][1] if ":" in label]


@pytest.mark.parametrize(
    ("suffix", "plain", "commented"),
    [
        ("py", "return a", '"""Return `a`."""\n    return a'),
        ("py", "a = 1", "a = 1\n    r'attribute ' 'docstring'"),
        ("py", "a[:1]", "a[  # start\n    :1]"),
        ("js", "return <p><b/></p>", "return <p>{/* note */}<b/></p>"),
        ("tsx", "return <p><b/></p>", "return <p>\n{// note\n}<b/></p>"),
        ("js", "return <p>a b</p>", "return <p>a {/* note */} b</p>"),
        ("cs", "G();", "#region Calls\nG();\n#endregion"),
        ("cpp", "g();", "#pragma region Calls\ng();\n#pragma endregion"),
        ("kt", "g()", "/** note */ g() // note"),
        ("swift", "g()", "/* note */ g() // note"),
        ("scala", "g()", "/** note */ g() // note"),
        ("lua", "g()", "--[[ note ]] g() -- note\n"),
        ("sh", "g", "g # note"),
    ],
)
def test_comments_do_not_change_the_tree(suffix, plain, commented):
    assert read_tree(suffix, commented) == read_tree(suffix, plain)


@pytest.mark.parametrize("statement", ['f"{a()}"', '"a".join(a)', '"a", a()'])
def test_evaluated_python_string_is_not_a_docstring(statement):
    assert "call" in read_tree("py", statement)[1]
