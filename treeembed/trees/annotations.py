"""The annotation of dependency trees, as Arrow columns with one row per tree."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treeembed.common.arrays import BoolArray, Int32Array, compute_offsets
from treeembed.config.specs import Labels
from treeembed.trees.forest import Forest, get_relation, intern_strings

# Each is a list with one element per node, in preorder. An unspecified value (`_`) is null.
WORD_COLUMNS = ("forms", "lemmas", "upos", "features", "subtypes")
ANNOTATION_SCHEMA = pa.schema(
    {
        "document": pa.string(),
        "parallel_id": pa.string(),
        "metadata": pa.map_(pa.string(), pa.string()),
        **dict.fromkeys(WORD_COLUMNS, pa.list_(pa.field("element", pa.string()))),
    }
)
ANNOTATION_COLUMNS = tuple(ANNOTATION_SCHEMA.names)
# The columns that `annotate_labels` requires.
LABEL_COLUMNS = ("upos", "subtypes")
# The `metadata` key of the comments that have no `=`.
FREE_TEXT_KEY = "comment"
_TEXT_COLUMNS = ("forms", "lemmas")
# Without text, a comment is stored only if it is a category or an identifier: a short phrase under
# a known key, or one ASCII token under a key that does not suggest text.
_CATEGORY_KEY = r"(?i)^(genre|domain|register|dialect|period|language|s_type|split)$"
_CATEGORY_VALUE = r"^\S{1,32}( \S{1,32}){0,2}$"
_IDENTIFIER_KEY = r"^[A-Za-z][\w.:-]{0,39}( id)?$"
_IDENTIFIER_VALUE = r"^([A-Za-z0-9]([\w.:/+-]{0,62}[A-Za-z0-9])?)?$"
_TEXT_KEY = (
    r"(?i)te?xt|trans|gloss|title|summary|comment|note|orig|sent(ence)?$|token|word|lemma|phon|"
    r"orth|roman|english|salient|prompt|question|answer"
)


class LabelParts(NamedTuple):
    """The parts of a label such as `nsubj:pass/NOUN before`. An absent part is empty."""

    relation: str
    subtype: str
    upos: str
    side: str


def create_null_annotations(tree_count: int) -> pa.Table:
    columns = [pa.nulls(tree_count, field.type) for field in ANNOTATION_SCHEMA]
    return pa.table(columns, schema=ANNOTATION_SCHEMA)


def concat_annotations(parts: Sequence[tuple[pa.Table | None, int]]) -> pa.Table | None:
    """Concatenate (annotations, tree count) pairs. Return None if no part has annotations."""
    if all(table is None for table, _ in parts):
        return None
    return pa.concat_tables(
        create_null_annotations(tree_count) if table is None else table
        for table, tree_count in parts
    )


def remove_annotation_text(annotations: pa.Table) -> pa.Table:
    """Return `annotations` without forms, lemmas and free-text comments."""
    columns = {name: annotations[name] for name in ANNOTATION_COLUMNS}
    for name in _TEXT_COLUMNS:
        columns[name] = pa.nulls(len(annotations), ANNOTATION_SCHEMA.field(name).type)
    columns["metadata"] = pa.chunked_array(
        map(_remove_free_text, annotations["metadata"].chunks), annotations["metadata"].type
    )
    return pa.table(columns)


def _remove_free_text(metadata: pa.MapArray) -> pa.MapArray:
    def match_strings(strings: pa.StringArray, pattern: str) -> BoolArray:
        return pc.match_substring_regex(strings, pattern).to_numpy(zero_copy_only=False)

    keys, values = metadata.keys, metadata.items
    is_kept = match_strings(keys, _IDENTIFIER_KEY) & ~match_strings(keys, _TEXT_KEY)
    is_kept &= match_strings(values, _IDENTIFIER_VALUE)
    is_kept |= match_strings(keys, _CATEGORY_KEY) & match_strings(values, _CATEGORY_VALUE)
    offsets = compute_offsets(is_kept.astype(np.int64))[metadata.offsets.to_numpy()]
    return pa.MapArray.from_arrays(
        offsets, keys.filter(is_kept), values.filter(is_kept), mask=metadata.is_null()
    )


def annotate_labels(
    forest: Forest, annotations: pa.Table, *, uses_upos: bool, uses_subtypes: bool
) -> Forest:
    """Return `forest` with labels such as `nsubj:pass/NOUN before`.

    `annotations` has one row per tree. A node without annotation keeps its label.
    """
    if uses_subtypes:
        forest = _append_to_relations(forest, annotations["subtypes"], ":")
    if uses_upos:
        forest = _append_to_relations(forest, annotations["upos"], "/")
    return forest


def select_labels(forest: Forest, annotations: pa.Table | None, labels: Labels) -> Forest:
    """Return `forest` with the labels that the option `labels` selects."""
    if labels == "shape":
        return forest.to_shapes()
    if annotations is None:
        return forest
    parts = labels.split("+")
    return annotate_labels(
        forest, annotations, uses_upos="upos" in parts, uses_subtypes="subtypes" in parts
    )


def split_label(label: str) -> LabelParts:
    """Split a dependency label, which `annotate_labels` may have extended."""
    name = get_relation(label)
    full_relation, _, upos = name.partition("/")
    relation, _, subtype = full_relation.partition(":")
    return LabelParts(relation, subtype, upos, label[len(name) + 1 :])


def encode_node_values(forest: Forest, column: pa.ChunkedArray) -> tuple[Int32Array, list[str]]:
    """Return each node's code in one of `WORD_COLUMNS`, and the values. Code 0 is ""."""
    encoded = pc.list_flatten(column).combine_chunks().dictionary_encode()
    codes = np.zeros(len(forest.labels), np.int32)
    has_value = np.repeat(column.is_valid().to_numpy(), forest.tree_sizes)
    codes[has_value] = encoded.indices.fill_null(-1).to_numpy() + 1
    return codes, ["", *encoded.dictionary.to_pylist()]


def _append_to_relations(forest: Forest, column: pa.ChunkedArray, separator: str) -> Forest:
    if column.null_count == len(column):
        return forest
    codes, values = encode_node_values(forest, column)
    pairs = pa.array(forest.labels.astype(np.int64) * len(values) + codes).dictionary_encode()
    names = []
    for pair in pairs.dictionary.to_pylist():
        label, value = forest.vocabulary[pair // len(values)], values[pair % len(values)]
        relation = get_relation(label)
        names.append(f"{relation}{separator}{value}{label[len(relation) :]}" if value else label)
    name_codes, vocabulary = intern_strings(names)
    return replace(forest, labels=name_codes[pairs.indices.to_numpy()], vocabulary=vocabulary)
