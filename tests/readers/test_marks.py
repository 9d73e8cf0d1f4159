"""Recognition of tests by their syntax."""

import importlib
from types import SimpleNamespace

import pytest
import tree_sitter

from treeembed.readers.marks import TestCodeClassifier

# `inside` is called in test code, and `outside` in other code.
SOURCES = {
    "python": """
class Orders(unittest.TestCase):
    def setUp(self): inside()
@pytest.fixture
def database(): inside()
class Runner(Base):
    def run(self, case: TestCase): outside()
""",
    "java": """
class A {
  @Test void pays() { inside(); }
  @org.junit.jupiter.params.ParameterizedTest(name = "x") void each() { inside(); }
  @VisibleForTesting @TestOnly void reset() { outside(); }
  @Before("execution(* *(..))") void advise() { outside(); }
}
class B extends TestCase { void setUp() { inside(); } }
""",
    "kotlin": """
class A {
  @Test
  fun `pays the bill`() { inside() }
  @VisibleForTesting fun reset() { outside() }
}
class B : StringSpec({ "pays" { inside() } })
class C : AnimationSpec() {
  fun run() { outside() }
}
""",
    "scala": """
class A extends AnyFlatSpec with Matchers { "a" should "b" in { inside() } }
class B { @Test def f(): Unit = { inside() }
  def g(): Unit = { outside() } }
class C extends KeySpec { def f(): Unit = { outside() } }
""",
    "swift": """
final class A: XCTestCase { func setUp() { inside() } }
@Test("pays") func pays() { inside() }
@Suite struct S { func helper() { inside() } }
@MainActor func run() { outside() }
""",
    "csharp": """
class A {
  [Fact] void Pays() { inside(); }
  [Trait("a", "b"), Xunit.Theory] void Each() => inside();
  [Obsolete("Test")] void Old() { outside(); }
  [Factory] void Make() { outside(); }
}
[TestFixture] class B { void Helper() { inside(); } }
""",
    "cpp": """
TEST_F(Queue, Drops) { inside(); }
TEST_CASE("drops", "[queue]") { SECTION("a") { inside(); } }
void run() { outside(); }
void check() { TEST(1); { outside(); } }
BOOST_AUTO_TEST_CASE(drops) { inside(); }
""",
    "c": "START_TEST(drops) { inside(); }\nint run(void) { outside(); }",
    "go": "package a\nfunc FuzzA(f *testing.F) { inside() }\nfunc Run() { outside() }",
    "rust": """
#[tokio::test(flavor = "multi_thread")]
// A comment.
#[ignore]
async fn a() { inside(); }
fn b() { outside(); }
#[cfg(test)]
mod checks { impl A { fn helper() { inside(); } } }
#[cfg(all(not(miri), feature = "x", test))] fn c() { inside(); }
#[cfg(not(test))] fn d() { outside(); }
#[cfg(any(test, feature = "x"))] fn e() { outside(); }
#[cfg(all(not(test), unix))] fn f() { outside(); }
#[cfg_attr(test, inline)] fn g() { outside(); }
#[latest] fn h() { outside(); }
""",
    "javascript": """
describe("orders", () => { function helper() { inside(); } });
it.each([1, 2])("pays %d", (n) => { inside(); });
test.only(`pays`, async () => { inside(); });
schema.test("positive", (value) => { outside(); });
submit("form", () => { outside(); });
it.map((value) => { outside(); });
""",
    "ruby": """
RSpec.describe Order do
  let(:order) { inside() }
end
class A < ActiveSupport::TestCase
  def helper; inside(); end
end
it "pays" do inside() end
items.each { outside() }
""",
    "php": """<?php
class A { /** @test */ function pays() { inside(); }
  #[Test] function each() { inside(); }
  /** @testdox x */ function run() { outside(); } }
class B extends KernelTestCase { function helper() { inside(); } }
it('pays', function () { inside(); });
""",
    "lua": 'describe("a", function() inside() end)\nsplit("a", function() outside() end)',
    "bash": "pays() { #@test\n  inside\n}\nrun() {\n  outside\n}",
}


def find_marks(language_name, text, callee):
    module = importlib.import_module(f"tree_sitter_{language_name.replace('csharp', 'c_sharp')}")
    grammar = module.language_php() if language_name == "php" else module.language()
    source = text.encode()
    root = tree_sitter.Parser(tree_sitter.Language(grammar)).parse(source).root_node
    offsets = [offset for offset in range(len(source)) if source.startswith(callee, offset)]
    classifier = TestCodeClassifier(source, SimpleNamespace(name=language_name))
    return [
        classifier.is_test(root.descendant_for_byte_range(offset, offset + 1)) for offset in offsets
    ]


@pytest.mark.parametrize("language_name", SOURCES)
def test_only_code_inside_a_test_marker_is_marked(language_name):
    text = SOURCES[language_name]
    assert find_marks(language_name, text, b"inside") == [True] * text.count("inside")
    assert find_marks(language_name, text, b"outside") == [False] * text.count("outside")


def test_rust_inner_attribute_marks_the_whole_file():
    assert find_marks("rust", "#![cfg(test)]\nfn a() { inside(); }", b"inside") == [True]
