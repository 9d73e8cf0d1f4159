"""Valid code that a grammar rejects keeps its functions, and malformed code is reported."""

# ruff: noqa: E501

import json

import pytest

from tests.samples import convert_to_lists, parse_content
from treeembed.readers import code, languages

# A path, its content, and `name:first line-last line` for each function. "!" is the error mark.
VALID_FILES = [
    ("export.ts", "export type * as Shapes from './a';\nexport type * from './b';\nexport function one(a: number) { return a + 1; }\n", "one:3-3"),
    ("variance.ts", "export class Sink<in T, out U> {\n  push(item: T): void { log(item); }\n}\nfunction after(a) { return a; }\n", "Sink.push:2-2 after:4-4"),
    ("import.ts", "async function load(a: import('./t').T<number>) {\n  const b: import('./t').T<number> = a;\n  return f<typeof import('./t')>();\n}\n", "load:1-4!"),
    ("signatures.ts", "interface Each {\n  <T>(a: T): List<T>\n  <T extends U>(a: T): void\n}\nconst after = (a) => a\n", "after:5-5"),
    ("styled.ts", "const A = styled.h1<{ b?: Map<K, V> }>`\n  top: 0;\n`;\nfunction f() {}\nconst B = styled(A)<{\n  c: () => void;\n}>`\n  left: 0;\n`;\n", "f:4-4"),
    ("css.ts", "const f = (a) =>\n  a && css<Props>`\n    top: 0;\n  `;\n", "f:1-4!"),
    ("jsx.ts", "function Title({ a }: Props) {\n  return <h1>{a}</h1>;\n}\n", "Title:1-3"),
    ("text.tsx", "const Footer = () => (\n  <p>\n    Questions & answers,\n    R&D {items.length}\n  </p>\n);\nfunction Header() {\n  return <h1>Shop</h1>;\n}\n", "Footer:1-6! Header:7-9"),
    ("attribute.js", 'function Link({ q }) {\n  return <a href="?a=1&b=2&c=3">{q}</a>;\n}\n', "Link:1-3!"),
    ("flow.js", "import { type A, typeof B } from './a';\nopaque type Id: string = string;\nexport type P = {| +a: ?A, [string]: (A, ?B) => void, ...Q |};\ndeclare export function g(a: A): B;\nclass Box<+T> extends Base<T, {...}> implements I {\n  +size: number = 0;\n  map<U>(f: T => U, b?: B): Box<U> {\n    return b ? (f: any) : <p>Note: {x}</p>;\n  }\n  run = async (): Promise<void> => {\n    await f<A>(/[(]:/);\n  };\n}\nfunction plain(a) { return a ? { b: 1 } : 2; }\n", "Box.map:7-9! Box.run:10-12! plain:14-14"),
    ("component.js", "// @flow\nexport default component Title(text: string, 'data-id' as id: number) renders Heading {\n  return <h1>{text}</h1>;\n}\nhook useCount(a: number): number {\n  return a as number;\n}\n", "Title:2-4! useCount:5-7!"),
    ("new.go", "package p\nfunc Limit(n int) *int {\n\treturn new(n * 2)\n}\nfunc (l List) Map[T any](f func(int) T) []T {\n\treturn nil\n}\nfunc Plain() {}\n", "Limit:2-4! List.Map:5-7! Plain:8-8"),
    ("Patterns.java", "import module java.base;\nclass A {\n  int a(Object o) {\n    return switch (o) {\n      case Shape.Disc(double r) -> 1;\n      case Cat _, Dog _ -> 2;\n    };\n  }\n  void b(String @Nullable ... names) { count++; }\n  A(int n) { check(n); super(n); }\n  int plain() { return 1; }\n}\n", "A.a:3-8! A.b:9-9! A.A:10-10! A.plain:11-11"),
    ("defaults.py", "def first[T = int, *Ts = *tuple[int], **P = ...](items: list[T]) -> T:\n    return items[0]\n\nclass Slot[T = str]:\n    def get(self) -> T:\n        return self.value\n", "first:1-2! Slot.get:5-6"),
    ("lazy.py", "lazy import json\ntype Pair[T = int] = tuple[T, T]\ndef flatten(a):\n    return [*b for b in a]\ndef plain(a):\n    return a\n", "flatten:3-4 plain:5-6"),
    ("typo.py", "def f(a):\n    return a +* 1\ndef g(a):\n    return a +* 1\n", "f:1-2! g:3-4!"),
    ("endless.rb", 'class Door\n  def greet(name) = puts "hello #{name}"\n  def stop = raise ArgumentError, "closed"\n  def show = render :a, status: 404\n  def plain(a)\n    a + 1\n  end\nend\n', "Door.greet:2-2! Door.stop:3-3! Door.show:4-4! Door.plain:5-7"),
    ("heredoc.rb", "def e\n  <<~OUT\n    a #{<<~IN}\n      b\n    IN\n  OUT\nend\ndef plain\n  1\nend\n", "e:1-7! plain:8-10"),
    ("extern.rs", 'unsafe extern "C" {\n    pub safe fn abs(n: i32) -> i32;\n    pub safe static N: i32;\n}\nfn d() { rule!(a ~ b); }\nimpl<T> const Size for Box<T> {\n    fn size(a: impl ~const Fn()) -> u8 { 1 }\n}\n', "d:5-5! Box<T>.size:7-7!"),
    ("else_if.c", "int pick(int a)\n{\n    if (a == 1)\n        return 10;\n#ifdef WIDE\n    else if (a == 2) {\n        return 20;\n    }\n#endif\n    return 0;\n}\n", "pick:1-11!"),
    ("macro_block.c", "int step(int n)\n{\n    WHEN_ODD(n) {\n        n = 3;\n    } else {\n        WHEN_ODD(n / 2) {\n            n = 2;\n        } else {\n            n = 4;\n        }\n    }\n    return n;\n}\n", "step:1-13!"),
    ("nested.c", "int outer(int n) {\n  int inner(int a) { return a + n; }\n  for_each(n) {\n    n++;\n  }\n  return inner(n);\n}\n", "outer:1-7 outer.inner:2-2"),
    ("branches.c", "int run(int a)\n{\n#ifdef A\n  if (a > 1) {\n#else\n  if (a > 2) {\n#endif\n    a++;\n  }\n  return a;\n}\n#ifdef B\nint get(void) { return 1; }\n#else\nint get(void) { return 2; }\n#endif\n", "run:1-11! get:13-13 get:15-15"),
    ("export.cpp", "class DLL_EXPORT Box : public Base {\n public:\n  Box() : a(1) {}\n  int get() const LOCKS_REQUIRED(mutex) {\n    return a;\n  }\n};\n", "Box.Box:3-3 Box.get:4-6!"),
    ("headers.cpp", "#ifdef A\nint Box::get(int a)\n#else\nint Box::get(long a)\n#endif\n{\n  a++;\n  forever\n  {\n    int b = a;\n  }\n}\n", "Box.get:2-12!"),
    ("Branches.cs", "class A {\n#if NET\n  int Get(Span<int> a)\n#else\n  int Get(int[] a)\n#endif\n  {\n    return a[0];\n  }\n  int Plain() { return 1; }\n}\n", "A.Get:3-9 A.Plain:10-10"),
    ("pipe.php", "<?php\nclass A {\n  public function __construct(public private(set) int $a) {}\n  function b($a) {\n    return clone($a, ['b' => 1]) ?! 2;\n  }\n}\n", "A.__construct:3-3 A.b:4-6!"),
    ("context.kt", "class A {\n    fun a(b: Any) = when (b) {\n        is Int if b > 0 -> 1\n        else -> 2\n    }\n    context(log: Logger)\n    fun c() {\n        log.info()\n    }\n}\n", "A.a:2-5! A.c:7-9"),
    ("one_line.kt", "class A { fun a() = 1 }\nobject B { fun b() { f() } }\nclass C { companion object { fun c() = C() } }\nval d = object : D { override fun e() {} }\n", "A.a:1-1 B.b:2-2 C.c:3-3 e:4-4"),
    ("keywords.kt", "class A {\n    @get:Rule val rule = Rule()\n    fun a() = run(suspend = false)\n    fun b() {\n        val in1 = read()\n        in1.skip()\n        open = !open\n        set = set or 1\n    }\n}\n", "A.a:3-3 A.b:4-9"),
    ("field.kt", "class A {\n    val a: Flow<Int>\n        field = Flow(1)\n    val b: Flow<Int>\n        field: Mutable<Int> = Flow(2)\n    fun c() = $$\"$$a\"\n    interface I {\n        fun d(): Int\n    }\n}\n", "A.c:6-6!"),
    ("switch.swift", "func a() {\n    switch b {\n    #if os(Linux)\n    case .link:\n        done(.success(()))\n    #else\n    case .copy:\n        break\n    #endif\n    default:\n        break\n    }\n}\nfunc c() {}\n", "a:1-13! c:14-14"),
    ("expansion.sh", "a() {\n  b=\"${b%%]*}\"\n  echo \"(c)\"\n}\nd() {\n  echo \"(e)\"\n}\n", "a:1-4! d:5-7"),
    ("group.sh", "a() {\n  time { b; }\n}\nc() {\n  [ $d -a \\( $e = f \\) ]\n}\n", "a:1-3! c:4-6!"),
    ("visual_studio.cpp", "TEST_CLASS(Cart)\n{\npublic:\n  TEST_METHOD(Pays)\n  {\n    pay();\n  }\n};\n", "Cart.Pays:4-7"),
    ("contract.cpp", "template <class... T>\nauto first(T... a) pre(sizeof...(a) > 0) {\n  return a...[0];\n}\n", "first:2-4!"),
    ("imports.js", "import defer * as a from './a';\nexport { b } from './b' assert { type: 'json' };\nfunction c() {}\n", "c:3-3"),
    ("pattern.sh", "a() {\n  case $1 in\n    --*' '*)\n      echo 1\n      ;;\n  esac\n}\nb() {\n  echo 2\n}\n", "a:1-7! b:8-10"),
]  # fmt: skip
CONFLICT = "def f(a):\n<<<<<<< HEAD\n    return a\n=======\n    return -a\n>>>>>>> topic\n"
MALFORMED_CODE = [
    ("a.py", CONFLICT),
    ("a.py", "def f(a):\n    return g(a,\n"),
    ("a.py", "def f(a):\n    return a +"),
    ("a.py", "def f a, b\n    return a\n"),
    ("a.js", "function f(a) {\n  if (a) {\n    return 1;\n  }\n"),
    ("a.js", "function f(a) {\n<<<<<<< HEAD\n  return 1;\n=======\n  return 2;\n>>>>>>> topic\n}\n"),
    ("a.java", "class A {\n  int f(int a) {\n    return a;\n"),
    ("a.c", "int f(int a) {\n  a++;\n  return a;\n"),
    ("a.go", "func f(a int) int {\n\treturn a\n"),
    ("a.rb", "def f(a)\n  if a\n    1\n  end\n"),
    ("a.lua", "function f(a)\n  return a\n"),
]  # fmt: skip


def format_functions(result):
    return " ".join(
        f"{tree.qualified_name}:{tree.start_line}-{tree.end_line}"
        + ("!" if tree.has_syntax_error else "")
        for tree in result.tree_metadata
    )


@pytest.mark.parametrize(
    ("path", "text", "expected"), VALID_FILES, ids=[item[0] for item in VALID_FILES]
)
def test_valid_code_keeps_functions_and_file_tree(path, text, expected):
    actual = parse_content(text, path)
    assert (format_functions(actual), actual.rejects) == (expected, [])
    assert all(tree.text in text for tree in actual.tree_metadata)
    for unit_result in (
        parse_content(text, path, unit="file"),
        code.parse_snippet(text, code.get_language_for_path(path), None),
    ):
        assert (len(unit_result.tree_metadata), unit_result.rejects) == (1, [])
        assert unit_result.tree_metadata[0].has_syntax_error or "!" not in expected


@pytest.mark.parametrize(("path", "text"), MALFORMED_CODE)
def test_malformed_code_is_rejected(path, text):
    for result in (
        parse_content(text, path),
        parse_content(text, path, unit="file"),
        code.parse_snippet(text, code.get_language_for_path(path), None),
    ):
        assert not result.tree_metadata
        assert "syntax error" in result.rejects[0].cause


def test_merge_conflict_rejects_only_its_function():
    actual = parse_content(f"def before(): pass\n{CONFLICT}def after(): pass\n", "a.py")
    assert format_functions(actual) == "before:1-1 after:8-8"
    assert [reject.cause for reject in actual.rejects] == ["syntax error in f"]


@pytest.mark.parametrize("first_body", ['{\n        return 1; "', "\n        return 1;"])
def test_stray_quote_or_missing_brace_keeps_following_methods(first_body):
    template = (
        "<?php\nclass A\n{\n    public function a()\n    %s\n    }\n\n"
        '    public function b()\n    {\n        return "b";\n    }\n}\n'
    )
    expected = parse_content(template % "{\n        return 1;", "a.php")
    actual = parse_content(template % first_body, "a.php")
    assert actual.tree_metadata[-1] == expected.tree_metadata[-1]
    assert convert_to_lists(actual.forest)[-1] == convert_to_lists(expected.forest)[-1]
    assert actual.rejects or format_functions(actual) == "A.a:4-7! A.b:9-12"


def test_conflict_markers_in_string_are_not_a_conflict():
    actual = parse_content(f'def f[T = int]():\n    return """\n{CONFLICT}"""\n', "a.py")
    assert (format_functions(actual), actual.rejects) == ("f:1-9!", [])


@pytest.mark.parametrize(
    "language", ["python", "java", "c", "cpp", "csharp", "go", "rust", "javascript", "typescript"]
)
@pytest.mark.parametrize(
    "text",
    [
        "sort a list of users by name",
        "Returns the sum of the items (or zero).\nIt raises an error if the list is empty.",
    ],
)
def test_prose_snippet_is_rejected(language, text):
    actual = code.parse_snippet(text, languages.get_language(language), None)
    assert (len(actual.tree_metadata), len(actual.rejects)) == (0, 1)


@pytest.mark.parametrize(
    ("language", "text", "root_label"),
    [
        ("java", "void b(String @Nullable ... names) { count++; }", "method_declaration"),
        ("python", "def first[T = int](a):\n    return a", "function_definition"),
        ("javascript", "total(a: ?Item): number { return a.b; }", "method_definition"),
        ("go", "func f(n int) *int { return new(n * 2) }", "function_declaration"),
    ],
)
def test_snippet_with_unsupported_syntax_is_rooted_at_function(language, text, root_label):
    actual = code.parse_snippet(text, languages.get_language(language), None)
    assert convert_to_lists(actual.forest)[0][1][0] == root_label
    assert (actual.tree_metadata[0].text, actual.tree_metadata[0].has_syntax_error) == (text, True)


def test_records_with_jsx_and_errors_are_read_and_marked():
    component = "function Title({ a }: Props) { return <h1>{a}</h1>; }"
    records = [
        {"language": "typescript", "code": component},
        {"language": "go", "code": "func f(n int) *int { return new(n * 2) }"},
    ]
    actual = parse_content("\n".join(map(json.dumps, records)), "a.jsonl")
    assert [tree.has_syntax_error for tree in actual.tree_metadata] == [False, True]
    expected = parse_content(component, "a.tsx")
    assert convert_to_lists(actual.forest)[0] == convert_to_lists(expected.forest)[0]


def test_flow_function_has_tree_of_untyped_function():
    typed = "function f<T>(a: ?T, b?: {| c: T |} = {}): T[] { const d: T = g<T>(a); return [d]; }"
    untyped = "function f(a, b = {}) { const d = g(a); return [d]; }"
    actual, expected = (parse_content(f"// @flow\n{text}", "a.js") for text in (typed, untyped))
    assert convert_to_lists(actual.forest) == convert_to_lists(expected.forest)
    assert not expected.tree_metadata[0].has_syntax_error
