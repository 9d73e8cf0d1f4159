# ruff: noqa: E501
import pyarrow as pa
import pytest

import treeembed
from tests.samples import convert_to_lists, parse_content
from treeembed.clone_detection import subtrees
from treeembed.readers import code, languages, syntax
from treeembed.store import rows

RSPEC = """\
RSpec.describe Account do
  let(:user) { create(:user) }
  before do
    sign_in user, :admin
  end
  context "when empty" do
    it "pays 1.5 'units'" do
      items.each { |item| expect(item.total).to eq(1) }
    end
    it { is_expected.to be_valid }
  end
  %w[a b].each do |kind|
    it("reads #{kind}") { read kind }
  end
end
"""
# The source of each file, and the qualified names of its functions.
FILES = {
    "spec.rb": (RSPEC, ["Account.user", "Account.before", "Account.when empty.pays 1.5 'units'", "Account.when empty.is_expected.to be_valid", "Account.reads #{kind}"]),
    "tasks.rake": ("namespace :db do\n  task seed: :environment do\n    load_seed\n  end\nend\n", ["db.seed"]),
    "routes.rb": ("App.routes.draw do\n  namespace :admin do\n    resources :users\n  end\nend\n", ["draw"]),
    "model.rb": ("class A\n  scope :active, -> { where(on: true) }\n  PARSE = lambda { |x| x }\n  class_methods do\n    def build\n      xs.map { |x| x.a + x.b }\n      define_method(:run) { go }\n    end\n  end\nend\n", ["A.active", "A.PARSE", "A.build", "A.build.run"]),
    "macro.rs": ("on_unix! {\n    pub fn size(a: u8) -> u8 { a }\n    impl A { fn get(&self) {} }\n}\nfn outer() { quote! { fn template() {} } }\nalias!(fn(u8) -> u8);\n", ["size", "A.get", "outer"]),
    "partial.rs": ("cfg_if! { if #[cfg(unix)] { fn a() {} } else { wrap! { fn b() {} } } }\nproptest! { fn c(x in 0..9) { check(x); } }\nmacro_rules! make { ($($n:ident),*) => { $(fn $n() { go() })* } }\nstatic D: L = L::new(|| { load(1, 2) });\n", ["a", "b", "c", "make.$n", "D"]),
    "tests.c": ("TEST(Stack, Pops) {\n  pop();\n}\nTest(queue, pushes, .init = setup)\n{\n  push();\n}\nstatic int\nMAX_OF(int a, int b)\n{\n  return a;\n}\n", ["Stack.Pops", "queue.pushes", "MAX_OF"]),
    "tests.cpp": ('TEST_F(Stack, Pops) { pop(); }\nTEST_CASE("pays (twice)", "[tag]") { pay(); }\nTEST_SUITE("s") {\n  TEST_CASE_METHOD(Fixture, "refunds") { refund(); }\n}\nauto twice = [](int a) { return 2 * a; };\nstruct RGB { RGB(Color) {} };\n', ["Stack.Pops", "pays (twice)", "refunds", "twice", "RGB.RGB"]),
    "members.cs": ("class A {\n  int Size => n + 1;\n  int this[int i] => xs[i];\n  int Auto { get; set; }\n  Func<int> make = () => 1;\n  event E Changed { add { Go(); } }\n  void F() { xs.Select(x => { return x + 1; }); }\n}\n", ["A.Size", "A.this", "A.make", "A.Changed.add", "A.F"]),
    "hooks.php": ("<?php\n$twice = fn($a) => 2 * $a;\nRoute::get('/a', fn() => view('a'));\nclass A {\n  public string $title { get => $this->t; set(string $v) { $this->t = $v; } }\n  function f() { return array_map(fn($x) => $x->a + 1, $xs); }\n}\ninterface I { public int $n { get; } }\n", ["twice", "get /a", "A.title.get", "A.title.set", "A.f"]),
    "fields.java": ("class A {\n  static { load(); }\n  { count++; }\n  Runnable task = () -> { run(); };\n  void f() { { xs.forEach(x -> { use(x); }); } }\n}\n", ["A.static", "A.init", "A.task", "A.f"]),
    "react.tsx": ("const Row = React.memo(p => <li>{p.a}</li>);\nconst ids = xs.map(x => x.id);\nexport default p => p.a;\nfunction App() {\n  const save = useCallback(() => { put(); });\n  const ys = xs.map(x => { return x; });\n}\n", ["Row", "default", "App", "App.save", "App.<anonymous>"]),
    "suite.js": ("describe('Cart', () => {\n  beforeEach(() => { reset(); });\n  it.only('pays', () => expect(pay()).toBe(1));\n  test.each([1])(`adds %i`, wrap(n => { add(n); }));\n});\nclass A { static { load(); } }\n", ["Cart", "Cart.beforeEach", "Cart.pays", "Cart.adds %i", "A.static"]),
    "closures.go": ('package p\nvar load = func() {}\nfunc F() {\n\ta, b := 1, func() {}\n\terr := db.Update(func() {})\n\tt.Run("pays", func() {})\n\t_ = T{Close: func() {}}\n}\n', ["load", "F", "F.b", "F.<anonymous>", "F.pays", "F.Close"]),
    "lambdas.py": ("twice = lambda a: 2 * a\nxs.sort(key=lambda x: x.a + x.b)\ndef f():\n    g = lambda: 1\n", ["twice", "f"]),
    "a.kt": ('class A {\n  init { go() }\n  constructor(a: Int) : this() { go() }\n  val size: Int get() = 1\n  val cache by lazy { load() }\n  abstract fun none()\n  fun f() = xs.map { it.a + it.b }\n}\nclass T : StringSpec({\n  "pays" { pay() }\n  test("refunds") { refund() }\n})\n', ["A.init", "A.constructor", "A.size.get", "A.cache", "A.f", "T.pays", "T.refunds"]),
    "a.swift": ('extension A {\n  init() { go() }\n  var body: some View { Text("a") }\n  var n: Int { get { 1 } set { m = newValue } }\n  var k = 0 { didSet { go() } }\n  subscript(i: Int) -> Int { i }\n  func spec() { it("pays") { pay() } }\n}\nprotocol P { var z: Int { get }\n  func none() }\n', ["A.init", "A.body", "A.n.get", "A.n.set", "A.k.didSet", "A.subscript", "A.spec", "A.spec.pays"]),
    "a.scala": ('class A {\n  def none: Int\n  def f(a: Int) = { xs.map { x => x + a } }\n  val twice = (a: Int) => 2 * a\n  test("pays") { pay() }\n  "A cart" should {\n    "refund" in { refund() }\n  }\n}\n', ["A.f", "A.twice", "A.pays", "A.A cart.refund"]),
    "a.lua": ('function M.a:get() end\nM.set = function(a) return a end\nlocal t = { run = function() go() end }\nit("pays", function() pay() end)\n', ["M.a.get", "M.set", "run", "pays"]),
    "a.sh": ("build() { make; }\nfunction clean { rm a; }\nisolated() ( cd a )\n", ["build", "clean", "isolated"]),
}  # fmt: skip


@pytest.mark.parametrize("path", FILES)
def test_reader_selects_and_names_functions(path):
    source, expected_names = FILES[path]
    actual = parse_content(source, path)
    assert [metadata.qualified_name for metadata in actual.tree_metadata] == expected_names
    assert not actual.rejects
    for metadata in actual.tree_metadata:
        assert metadata.qualified_name.endswith(metadata.name)
        lines = source.split("\n")[metadata.start_line - 1 : metadata.end_line]
        assert metadata.text in "\n".join(lines)


def extract_from_file_tree(path, keeps_text):
    file_tree = parse_content(FILES[path][0], path, unit="file")
    table = pa.table(rows.build_rows([("source", path, file_tree)], keeps_text=keeps_text))
    assert subtrees.mark_file_trees(table).all()
    return subtrees.extract_functions(table, "file")


@pytest.mark.parametrize("path", FILES)
def test_functions_of_file_tree_equal_those_of_reader(path):
    expected = parse_content(FILES[path][0], path)
    actual = extract_from_file_tree(path, keeps_text=True)
    assert actual["digest"].to_pylist() == expected.forest.compute_digests()
    assert actual["name"].to_pylist() == [metadata.name for metadata in expected.tree_metadata]
    assert not subtrees.mark_file_trees(actual).any()


@pytest.mark.parametrize("path", FILES)
def test_file_tree_without_text_has_every_function_of_reader(path):
    expected = parse_content(FILES[path][0], path).forest.compute_digests()
    assert set(extract_from_file_tree(path, keeps_text=False)["digest"].to_pylist()) >= set(
        expected
    )


def test_title_with_dots_is_the_whole_name():
    assert parse_content(RSPEC, "a.rb").tree_metadata[2].name == "pays 1.5 'units'"


@pytest.mark.parametrize(
    ("path", "prefix", "template"),
    [
        ("a.js", "", 'it("%s", () => { run(1); });\n'),
        ("a.rb", "", 'it "%s" do\n  run 1\nend\n'),
        ("b.rb", "", "it { is_expected.to be_%s }\n"),
        ("a.c", "", "TEST(Cart, %s) { run(1); }\n"),
        ("a.cpp", "", "TEST_F(Cart, %s) { run(1); }\n"),
        ("b.cpp", "", 'TEST_CASE("%s") { run(1); }\n'),
        ("a.go", "package p\n", "var %s = func() { run(1) }\n"),
        ("a.php", "<?php\n", "test('%s', function () { run(1); });\n"),
    ],
)
def test_adding_a_test_above_another_keeps_its_id(tmp_path, path, prefix, template):
    def read_ids(*titles):
        (tmp_path / path).write_text(prefix + "".join(template % title for title in titles))
        return [tree.id for tree in treeembed.read(tmp_path / path).trees]

    assert read_ids("added", "pays")[1:] == read_ids("pays")


def test_stored_text_of_ruby_block_parses_to_the_same_tree():
    expected = parse_content(RSPEC, "a.rb")
    for metadata, tree in zip(
        expected.tree_metadata, convert_to_lists(expected.forest), strict=True
    ):
        actual = code.parse_snippet(metadata.text, languages.get_language("ruby"), None)
        assert convert_to_lists(actual.forest) == [tree]


def test_function_in_rust_macro_has_the_tree_of_a_plain_function():
    function = "pub fn size(a: u8) -> u8 { a.max(4) + 1 }"
    actual = parse_content(f"// é\nwrap! {{\n  {function}\n}}\n", "a.rs")
    expected = parse_content(function, "a.rs")
    assert convert_to_lists(actual.forest) == convert_to_lists(expected.forest)
    assert actual.spans.tolist() == expected.spans.tolist()
    assert (actual.tree_metadata[0].text, actual.tree_metadata[0].start_line) == (function, 3)


def test_deeply_nested_rust_macros_do_not_overflow_the_stack():
    source = "m! { " * 2000 + "fn a() {}" + " }" * 2000 + "\nfn b() {}\n"
    assert parse_content(source, "a.rs").tree_metadata[-1].name == "b"


@pytest.mark.parametrize(
    ("alias", "name"),
    [("py", "python"), ("rb", "ruby"), ("rs", "rust"), ("kt", "kotlin"), ("Shell", "bash"), ("sh", "bash"), ("cs", "csharp"), ("C#", "csharp"), ("C++", "cpp"), ("TSX", "typescript")],
)  # fmt: skip
def test_get_language_accepts_aliases(alias, name):
    assert languages.get_language(alias).name == name


@pytest.mark.parametrize("language", languages.LANGUAGES, ids=lambda language: language.suffixes)
def test_language_table_names_only_kinds_of_the_grammar(language):
    kinds = syntax.load_grammar(language).codes_by_kind
    assert set(language.definition_kinds + language.operators.split()) <= set(kinds)


@pytest.mark.parametrize(
    ("language", "snippet", "expected_root"),
    [
        ("ruby", "xs.sort_by { |x| x.a + x.b }", "program"),
        ("javascript", "xs.map(x => x.a + x.b)", "program"),
        ("ruby", 'it "pays" do\n  pay 1\nend', "do_block"),
    ],
)
def test_snippet_keeps_the_call_around_a_plain_callback(language, snippet, expected_root):
    actual = code.parse_snippet(snippet, languages.get_language(language), None)
    assert convert_to_lists(actual.forest)[0][1][0] == expected_root


def test_rakefile_is_ruby():
    actual = parse_content("task :seed do\n  load_rows(1, 2)\nend\n", "lib/Rakefile")
    assert [metadata.name for metadata in actual.tree_metadata] == ["seed"]
