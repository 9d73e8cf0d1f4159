"""The trees of a comparison, with their annotation, keys and documents."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treeembed.common.arrays import Indices, Int32Array, Int64Array, UInt64Array, concatenate_ranges
from treeembed.store.rows import SPAN_COLUMNS, TREE_COLUMNS
from treeembed.trees.annotations import LABEL_COLUMNS, annotate_labels, split_label
from treeembed.trees.forest import Forest, get_relation, intern_strings
from treeembed.trees.pruning import remove_relations

_ROW_COLUMNS = (*TREE_COLUMNS, "document", "parallel_id")


@dataclass(frozen=True)
class TreeSample:
    """Trees with one element of `rows`, `keys` and `documents` each.

    Attributes:
        forest: The trees, with labels such as `nsubj:pass/NOUN before`.
        plain_relations: The relation without subtype and UPOS, for each relation that has either.
        spans: The byte range of each node in its tree's text.
        rows: The columns of `Tree`, `document`, `parallel_id`, `has_upos` and `has_subtypes`.
        keys: Derived from the text, so that a sentence has the same key in every set.
        documents: The key of each tree's document. A tree without a document has its own key.
    """

    forest: Forest
    plain_relations: Mapping[str, str]
    spans: Int32Array
    rows: pa.Table
    keys: UInt64Array
    documents: UInt64Array

    def __len__(self) -> int:
        return len(self.keys)

    @classmethod
    def from_rows(cls, rows: pa.Table, dropped_relations: Collection[str] = ()) -> "TreeSample":
        """Return the trees of `rows` without `dropped_relations`. All keys are 0."""
        plain_forest = Forest.from_arrow(rows)
        forest = annotate_labels(plain_forest, rows, uses_upos=True, uses_subtypes=True)
        plain_codes = np.zeros(len(forest.vocabulary), np.int32)
        plain_codes[forest.labels] = plain_forest.labels
        plain_relations = {
            get_relation(label): get_relation(plain_forest.vocabulary[plain_codes[code]])
            for code in np.flatnonzero(np.bincount(forest.labels))
            if (label := forest.vocabulary[code]) != plain_forest.vocabulary[plain_codes[code]]
        }
        annotated_dropped = {
            relation for relation, plain in plain_relations.items() if plain in dropped_relations
        }
        forest, kept_nodes = remove_relations(forest, {*dropped_relations, *annotated_dropped})
        spans = np.column_stack([pc.list_flatten(rows[column]) for column in SPAN_COLUMNS])
        metadata = rows.select(_ROW_COLUMNS).drop_columns("size")
        metadata = metadata.append_column("size", [forest.tree_sizes])
        is_tag = pc.list_flatten(rows["upos"]).is_valid().to_numpy()
        tagged_trees = pc.list_parent_indices(rows["upos"]).to_numpy()[is_tag]
        has_upos = np.bincount(tagged_trees, minlength=len(rows)) > 0
        metadata = metadata.append_column("has_upos", [has_upos])
        metadata = metadata.append_column("has_subtypes", rows["subtypes"].is_valid())
        keys = np.zeros(len(rows), np.uint64)
        return cls(forest, plain_relations, spans[kept_nodes], metadata, keys, keys)

    @classmethod
    def concat(cls, samples: Sequence["TreeSample"]) -> "TreeSample":
        return cls(
            Forest.concat([sample.forest for sample in samples]),
            {name: plain for sample in samples for name, plain in sample.plain_relations.items()},
            np.concatenate([sample.spans for sample in samples]),
            pa.concat_tables([sample.rows for sample in samples]),
            np.concatenate([sample.keys for sample in samples]),
            np.concatenate([sample.documents for sample in samples]),
        )

    def take(self, indices: Indices) -> "TreeSample":
        indices = np.asarray(indices, np.int64)
        nodes = concatenate_ranges(self.forest.offsets[indices], self.forest.tree_sizes[indices])
        return TreeSample(
            self.forest.take(indices),
            self.plain_relations,
            self.spans[nodes],
            self.rows.take(indices),
            self.keys[indices],
            self.documents[indices],
        )

    def sort_by_location(self) -> Int64Array:
        """Return the tree indices in the order of the files."""
        sort_keys = [(column, "ascending") for column in ("source", "path", "start_line")]
        return pc.sort_indices(self.rows, sort_keys).to_numpy().astype(np.int64)

    def get_plain_forest(self) -> Forest:
        """Return the trees with the labels that a store has, such as `nsubj before`."""
        return _rename_relations(self.forest, self.plain_relations)


@dataclass(frozen=True)
class TreeSet:
    """One of the sets to compare.

    Attributes:
        pool: A random sample of bounded size.
        tree_count: The number of trees that pass the filters.
        hash: A hash of those trees, which is independent of their order.
        has_documents: False if the set has no documents, so that each tree is a sampling unit.
        annotation: Those of `LABEL_COLUMNS` that all the compared sets have.
    """

    name: str
    pool: TreeSample
    tree_count: int
    hash: str
    has_documents: bool = False
    annotation: tuple[str, ...] = LABEL_COLUMNS

    def get_comparable_forest(self) -> Forest:
        return select_annotation(self.pool, self.annotation)


def select_annotation(sample: TreeSample, annotation: Collection[str]) -> Forest:
    """Return the trees of `sample` with only those of `LABEL_COLUMNS` that are in `annotation`."""
    if set(annotation) == set(LABEL_COLUMNS):
        return sample.forest
    new_names = {}
    for name, plain_name in sample.plain_relations.items():
        parts = split_label(name)
        subtype = f":{parts.subtype}" if parts.subtype and "subtypes" in annotation else ""
        upos = f"/{parts.upos}" if parts.upos and "upos" in annotation else ""
        new_names[name] = f"{plain_name}{subtype}{upos}"
    return _rename_relations(sample.forest, new_names)


def _rename_relations(forest: Forest, new_names: Mapping[str, str]) -> Forest:
    """Return `forest` with each relation in `new_names` replaced. Sides are preserved."""
    if not new_names:
        return forest
    labels = []
    for label in forest.vocabulary:
        relation = get_relation(label)
        labels.append(new_names.get(relation, relation) + label[len(relation) :])
    codes, vocabulary = intern_strings(labels)
    return replace(forest, labels=codes[forest.labels], vocabulary=vocabulary)
