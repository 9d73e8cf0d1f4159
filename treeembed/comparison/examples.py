"""Converts trees to the `Example` objects that reports draw."""

from collections.abc import Sequence

import numpy as np

from treeembed.common.arrays import Int32Array
from treeembed.comparison.constructions import format_relation, is_dependency_tree
from treeembed.comparison.tree_sample import TreeSample
from treeembed.readers import brackets, conllu
from treeembed.results.explanation import Example
from treeembed.store.rows import convert_to_trees
from treeembed.trees.annotations import split_label


def build_example(trees: TreeSample, tree_index: int, marked_nodes: Sequence[int] = ()) -> Example:
    """Return the tree `tree_index` of `trees`. `marked_nodes` are preorder indices within it."""
    rows = trees.rows.slice(tree_index, 1)
    (tree,) = convert_to_trees(rows)
    forest = trees.forest.take([tree_index])
    spans = trees.spans[trees.forest.offsets[tree_index] :][: len(forest.labels)]
    order = np.argsort(forest.positions)
    labels = [forest.vocabulary[label] for label in forest.labels[order]]
    text = (tree.text or "").encode()
    words, relations, tags = ["_"] * len(labels), labels, [""] * len(labels)
    is_dependency = bool(is_dependency_tree(forest, rows["language"])[0])
    if is_dependency:
        label_parts = list(map(split_label, labels))
        relations = list(map(format_relation, label_parts))
        tags = [parts.upos for parts in label_parts]
    if tree.language == conllu.LANGUAGE:
        words = _extract_words(text, spans[order].tolist())
    elif tree.language == brackets.LANGUAGE and text:
        words = [
            text[start:end].decode(errors="replace") if label == brackets.WORD_LABEL else "_"
            for label, (start, end) in zip(labels, spans[order].tolist(), strict=True)
        ]
    heads = np.where(forest.parents < 0, -1, forest.positions[forest.parents])[order]
    marked_words = forest.positions[list(marked_nodes)].tolist()
    marked_spans = convert_to_character_spans(text, spans[list(marked_nodes)])
    return Example(
        tree, words, heads.tolist(), relations, marked_words, tags, marked_spans, is_dependency
    )


def convert_to_character_spans(text: bytes, spans: Int32Array) -> list[tuple[int, int]]:
    """Return the byte ranges `spans` of the UTF-8 `text` as character ranges."""
    is_first_byte = np.frombuffer(text, np.uint8) & 0xC0 != 0x80
    character_offsets = np.append(0, is_first_byte.cumsum())
    return [(start, end) for start, end in character_offsets[spans.clip(0, len(text))].tolist()]


def _extract_words(text: bytes, spans: list[list[int]]) -> list[str]:
    """Return the text of each span, "" if it repeats the previous span, or "_" if it has none.

    The words of a multiword token have the same span, and a synthetic root spans all other words.
    """
    words = [text[start:end].decode(errors="replace") for start, end in spans]
    if len(spans) > 1 and spans[0][1] > spans[1][1]:
        words[0] = ""
    return [
        "" if word and span == previous_span else word or "_"
        for word, span, previous_span in zip(words, spans, [None, *spans], strict=False)
    ]
