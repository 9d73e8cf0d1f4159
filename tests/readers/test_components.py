"""The scripts of Vue and Svelte files."""

import pytest

from tests.samples import parse_content

DECOY = "<script>function decoy() { return 1 }</script>"
COMPONENTS = {
    "a.vue": f"""<!-- {DECOY} -->
<template>
  <template v-if="a > 1"><p title="</template>{DECOY}">It's {{{{ "</template>" }}}}<br></template>
  {DECOY}
</template>
<docs>
{DECOY}
</docs>
<script src="./other.js" />
<script lang='ts'>
export function first(a: number) {{
  return a
}}
</script>
<script
  setup
  generic="T extends Map<string, B>"
  lang="ts">
const second = (a: T) => {{
  return "<template>"
}}
</script >
<style>a::after {{ content: "{DECOY}" }}</style>
""",
    "b.vue": """<template lang="pug">
p {{ a <b
</template>
<script lang=tsx>function first(a: number) {
  return <p>{a}</p>
}
function second() {
  return 2
}</script>
""",
    "a.svelte": f"""<script context="module">
  export function first() {{
    return 1
  }}
</script>
<svelte:head>{DECOY}</svelte:head>
{{@html `{DECOY}`}}
<ul><li>It's<li>{{a <b ? "}}" : c}}</ul>
<input on:input={{() => a > b}}>
{{#if a}}<Item />{{/if}}
<script lang="ts" generics="T extends A<B>">
  function second(a: T) {{
    return a
  }}
</script>
""",
}


@pytest.mark.parametrize("path", COMPONENTS)
@pytest.mark.parametrize("line_break", ["\n", "\r\n"])
def test_functions_of_top_level_scripts_have_their_file_lines(path, line_break):
    text = COMPONENTS[path]
    result = parse_content(text.replace("\n", line_break), path)
    assert not result.rejects
    assert [tree.name for tree in result.tree_metadata] == ["first", "second"]
    for tree in result.tree_metadata:
        start_line = text[: text.index(tree.name)].count("\n") + 1
        assert (tree.start_line, tree.end_line) == (start_line, start_line + 2)
        assert (tree.language, tree.has_syntax_error) == ("typescript", False)
        assert tree.text in text


@pytest.mark.parametrize("unit", ["function", "file"])
@pytest.mark.parametrize(
    "text", ["<template><p/></template>", '<script lang="coffee">a = -> 1</script>', "<!-- <"]
)
def test_component_without_a_supported_script_has_no_tree(text, unit):
    result = parse_content(text, "a.vue", unit=unit)
    assert (result.tree_metadata, result.rejects) == ([], [])


def test_file_unit_yields_one_tree_without_markup():
    text = "<template><p/></template>\n<script>let a = 1</script><script setup>let b</script>"
    (tree,) = parse_content(text, "a.vue", unit="file").tree_metadata
    assert (tree.name, tree.start_line, tree.language) == ("a.vue", 2, "javascript")
    assert tree.text == "let a = 1;let b"
