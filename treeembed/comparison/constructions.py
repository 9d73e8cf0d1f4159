"""The small syntactic constructions that occur in trees. A construction's name identifies it."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treeembed.common.arrays import BoolArray, Int64Array, compute_offsets
from treeembed.readers import brackets, conllu
from treeembed.trees.annotations import LabelParts, split_label
from treeembed.trees.forest import SIDES, Forest

# From general to specific. The first five occur in dependency trees, and the others in other trees.
KINDS = ("arc", "upos", "tagged arc", "chain", "frame", "node", "edge", "production")
ARC, UPOS, TAGGED_ARC, CHAIN, FRAME, NODE, EDGE, PRODUCTION = range(len(KINDS))
_MIN_FRAME_ARITY = 2
_MAX_FRAME_ARITY = 6
_PARENT_SEPARATOR = ", under "


class Occurrences(NamedTuple):
    """Parallel arrays with one element per occurrence.

    Attributes:
        names: The name of the construction, dictionary-encoded.
        kinds: An index into `KINDS`.
        nodes: The forest-wide index of the dependent or child, or of the head of a frame or
            production.
        trees: The index of the node's tree.
    """

    names: pa.DictionaryArray
    kinds: Int64Array
    nodes: Int64Array
    trees: Int64Array


def extract_constructions(forest: Forest, languages: pa.ChunkedArray) -> Occurrences:
    """Return every occurrence in `forest`, which has annotated labels and one language per tree."""
    tree_indices = np.repeat(np.arange(len(forest)), forest.tree_sizes)
    is_dependency = is_dependency_tree(forest, languages)[tree_indices]
    is_word_label = np.array([label == brackets.WORD_LABEL for label in forest.vocabulary], bool)
    is_bracket = pc.equal(languages, brackets.LANGUAGE).to_numpy()[tree_indices]
    is_syntax_node = ~is_dependency & ~(is_bracket & is_word_label[forest.labels])
    parts = _extract_dependency_constructions(forest, is_dependency)
    parts |= _extract_syntax_constructions(forest, is_syntax_node)
    names, node_arrays = zip(*parts.values(), strict=True)
    nodes = np.concatenate(node_arrays)
    return Occurrences(
        pa.concat_arrays(names).dictionary_encode(),
        np.repeat(list(parts), list(map(len, names))),
        nodes,
        tree_indices[nodes],
    )


def is_dependency_tree(forest: Forest, languages: pa.ChunkedArray) -> BoolArray:
    """Mark the trees that are from CoNLL-U, or whose labels have a side."""
    has_side = np.array([label.rpartition(" ")[2] in SIDES for label in forest.vocabulary], bool)
    has_any_side = np.logical_or.reduceat(has_side[forest.labels], forest.offsets[:-1])
    return has_any_side | pc.equal(languages, conllu.LANGUAGE).to_numpy()


def format_relation(parts: LabelParts) -> str:
    return f"{parts.relation}:{parts.subtype}" if parts.subtype else parts.relation


def _extract_dependency_constructions(
    forest: Forest, is_included: BoolArray
) -> dict[int, tuple[pa.Array, Int64Array]]:
    """Return the names and nodes of the occurrences, by kind."""
    label_parts = list(map(split_label, forest.vocabulary))
    relation_names = list(map(format_relation, label_parts))
    arc_names = [
        f"{name} {parts.side}".strip()
        for name, parts in zip(relation_names, label_parts, strict=True)
    ]
    relations = _expand_labels(forest, relation_names)
    arcs = _expand_labels(forest, arc_names)
    tags = _expand_labels(forest, [parts.upos for parts in label_parts])
    has_tag = np.array([bool(parts.upos) for parts in label_parts], bool)[forest.labels]
    parents = forest.get_parent_indices()
    words = np.flatnonzero(is_included & has_tag)
    dependents = np.flatnonzero(is_included & (forest.parents >= 0))
    tagged = dependents[has_tag[dependents] & has_tag[parents[dependents]]]

    heads, children = _select_frames(forest, is_included)
    members = np.concatenate([heads, children])
    member_heads = np.concatenate([heads, parents[children]])
    member_names = pa.concat_arrays(
        [_join_strings("[", relations.take(heads), "]"), relations.take(children)]
    )
    order = np.lexsort([forest.positions[members], member_heads])
    chains = _join_strings(
        arcs.take(dependents), _PARENT_SEPARATOR, relations.take(parents[dependents])
    )
    tagged_arcs = _join_strings(
        tags.take(tagged), " ", arcs.take(tagged), " ", tags.take(parents[tagged])
    )
    return {
        ARC: (arcs.take(dependents), dependents),
        UPOS: (tags.take(words), words),
        TAGGED_ARC: (tagged_arcs, tagged),
        CHAIN: (chains, dependents),
        FRAME: (_join_groups(member_names.take(order), member_heads), heads),
    }


def _extract_syntax_constructions(
    forest: Forest, is_included: BoolArray
) -> dict[int, tuple[pa.Array, Int64Array]]:
    """Return the names and nodes of the occurrences, by kind."""
    labels = _expand_labels(forest, list(map(_format_node_label, forest.vocabulary)))
    parents = forest.get_parent_indices()
    nodes = np.flatnonzero(is_included)
    non_roots = nodes[forest.parents[nodes] >= 0]
    edges = _join_strings(
        labels.take(non_roots), _PARENT_SEPARATOR, labels.take(parents[non_roots])
    )
    heads, children = _select_frames(forest, is_included)
    children = children[np.argsort(parents[children], kind="stable")]
    right_sides = _join_groups(labels.take(children), parents[children])
    return {
        NODE: (labels.take(nodes), nodes),
        EDGE: (edges, non_roots),
        PRODUCTION: (_join_strings(labels.take(heads), " -> ", right_sides), heads),
    }


def _format_node_label(label: str) -> str:
    """Return a label without spaces: `binary_operator +` becomes `binary_operator(+)`."""
    node_type, _, operator = label.partition(" ")
    return f"{node_type}({operator})" if operator else label or "(unlabelled)"


def _select_frames(forest: Forest, is_included: BoolArray) -> tuple[Int64Array, Int64Array]:
    """Return the included nodes whose arity is within the limits, and all their children."""
    parents = forest.get_parent_indices()
    has_parent = forest.parents >= 0
    arities = np.bincount(parents[has_parent], minlength=len(parents))
    is_head = is_included & (arities >= _MIN_FRAME_ARITY) & (arities <= _MAX_FRAME_ARITY)
    return np.flatnonzero(is_head), np.flatnonzero(has_parent & is_head[parents])


def _expand_labels(forest: Forest, names: list[str]) -> pa.Array:
    """Return each node's element of `names`, which is parallel to `forest.vocabulary`."""
    return pa.array(names, pa.string()).take(forest.labels)


def _join_strings(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _join_groups(strings: pa.Array, group_ids: Int64Array) -> pa.Array:
    """Join the `strings` of each group with spaces. `strings` is in ascending order of group."""
    offsets = compute_offsets(np.unique(group_ids, return_counts=True)[1])
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, strings), " ")


def generalize_name(name: str, kind: int) -> str:
    """Return the arc or node that the construction `name` refines, or else `name`."""
    if kind == TAGGED_ARC:
        return name.partition(" ")[2].rpartition(" ")[0]
    return name.partition(_PARENT_SEPARATOR)[0] if kind in (CHAIN, EDGE) else name


def select_marked_nodes(tree: Forest, kind: int, node: int) -> list[int]:
    """Return the nodes of one tree to highlight for the construction of `kind` at `node`."""
    if kind == FRAME:
        return np.flatnonzero(tree.parents == node).tolist()
    if kind == PRODUCTION:
        return [node, *np.flatnonzero(tree.parents == node).tolist()]
    return [node, int(tree.parents[node])] if kind in (CHAIN, EDGE) else [node]
