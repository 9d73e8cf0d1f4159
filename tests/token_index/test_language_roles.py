# ruff: noqa: E501
import pyarrow as pa
import pytest

import treeembed
from tests.samples import parse_content
from treeembed.store import rows
from treeembed.token_index import content, tokens

# NAME and VAR can be renamed. Changing `fetch`, `size` or `done` changes the content.
FUNCTIONS = {
    "a.kt": 'fun NAME(VAR: Item): Int {\n  val VAR2 = fetch(VAR.size)\n  for (VAR3 in VAR2) { if (VAR3 > 1) log("done", VAR3) }\n  return VAR2.count { VAR4 -> VAR4 > 2 }\n}\n',
    "a.swift": 'public func NAME(VAR: Item) async -> Int {\n  let VAR2 = fetch(VAR.size)\n  for VAR3 in VAR2 { if VAR3 > 1 { log("done", VAR3) } }\n  return VAR2.count { VAR4 in VAR4 > 2 }\n}\n',
    "a.scala": 'def NAME(VAR: Item): Int = {\n  val VAR2 = fetch(VAR.size)\n  for (VAR3 <- VAR2) { if (VAR3 > 1) log("done", VAR3) }\n  VAR2.count(VAR4 => VAR4 > 2)\n}\n',
    "a.lua": 'local function NAME(VAR)\n  local VAR2 = fetch(VAR.size)\n  for _, VAR3 in ipairs(VAR2) do if VAR3 > 1 then log("done", VAR3) end end\n  for VAR4 = 1, 9 do emit(VAR4) end\nend\n',
    "a.sh": 'NAME() {\n  local VAR=$(fetch "$1" size)\n  for VAR2 in ${VAR}; do\n    if [ "$VAR2" -gt 1 ]; then log "done" "${VAR2}"; fi\n  done\n  VAR3=1; emit $VAR3\n}\n',
    "a.py": 'async def NAME(VAR):\n    VAR2 = fetch(VAR.size)[:1]\n    async for VAR3 in VAR2:\n        if VAR3 > 1:\n            log("done", VAR3)\n    return [VAR4 async for VAR4 in VAR2]\n',
    "a.js": 'async function NAME(VAR) {\n  let VAR2 = fetch(VAR.size);\n  for (const VAR3 in VAR2) { if (VAR3 > 1) log("done", VAR3); }\n  return VAR2.filter(async VAR4 => VAR4 > 2);\n}\n',
    "a.rb": 'test "NAME" do |VAR|\n  VAR2 = fetch(VAR&.size)\n  VAR2.each do |VAR3|\n    log("done", VAR3) if VAR3 > 1\n  end\n  assert_equal 2, VAR2.count { |VAR4| VAR4 > 2 }\nend\n',
    "a.cpp": 'TEST_CASE("NAME") {\n  auto VAR = fetch(items.size);\n  for (int VAR2 = 0; VAR2 < 9; ++VAR2) { if (VAR2 > 1) log("done", VAR2); }\n  REQUIRE(VAR.empty());\n}\n',
}  # fmt: skip


def rename(path, name, variable):
    return FUNCTIONS[path].replace("NAME", name).replace("VAR", variable)


def compute_fingerprints(source, path):
    """Return the fingerprints that `clones` and deduplication use."""
    table = pa.table(rows.build_rows([("source", path, parse_content(source, path))], True))
    summary = tokens.compute_token_columns(table)
    strict = content.compute_content_columns(table, summary)
    return summary["fingerprint"][0].as_py(), strict["fingerprint"][0].as_py()


@pytest.mark.parametrize("path", FUNCTIONS)
def test_fingerprints_ignore_renaming(path):
    expected = compute_fingerprints(rename(path, "first", "value"), path)
    assert compute_fingerprints(rename(path, "second", "other"), path) == expected


@pytest.mark.parametrize("path", FUNCTIONS)
@pytest.mark.parametrize("word", ["fetch", "size", '"done"'])
def test_fingerprints_depend_on_calls_members_and_literals(path, word):
    source = rename(path, "first", "value")
    changed = source.replace(word, word.replace("e", "a"))
    assert not set(compute_fingerprints(source, path)) & set(compute_fingerprints(changed, path))


def test_shell_fingerprints_depend_on_environment_and_positional_variables():
    sources = [f'f() {{ rm "{variable}"; }}' for variable in ("$HOME", "$TMP", "$1", "$2", "$@")]
    assert len({compute_fingerprints(source, "a.sh") for source in sources}) == len(sources)


@pytest.mark.slow
def test_clones_groups_renamed_copies_in_each_language(tmp_path):
    for path in FUNCTIONS:
        (tmp_path / path).write_text(rename(path, "first", "value"))
        (tmp_path / f"copy_{path}").write_text(rename(path, "second", "other"))
    groups = treeembed.clones(tmp_path, min_nodes=20)
    assert sorted(sorted((tree.path, tree.name) for tree in group.members) for group in groups) == [
        [(path, "first"), (f"copy_{path}", "second")] for path in sorted(FUNCTIONS)
    ]
