"""The constructions of the whole sets of a comparison, counted or searched on demand."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treeembed.common.arrays import compute_offsets
from treeembed.comparison import constructions
from treeembed.comparison.construction_counts import ConstructionCounts, count_constructions
from treeembed.comparison.examples import build_example, convert_to_character_spans
from treeembed.comparison.sampling_design import SamplingDesign
from treeembed.comparison.tree_archive import TreeArchive
from treeembed.comparison.tree_sample import TreeSample, TreeSet, select_annotation
from treeembed.results.core import Tree
from treeembed.results.explanation import Example
from treeembed.results.keyness import Occurrence
from treeembed.store.rows import convert_to_trees

_MAX_CACHED_SETS = 32
_MAX_CACHED_EXAMPLES = 4096


class ConstructionIndex:
    def __init__(
        self, sets: Sequence[TreeSet], design: SamplingDesign, archive: TreeArchive
    ) -> None:
        self._sets = {tree_set.name: tree_set for tree_set in sets}
        self._design = design
        self._archive = archive
        self.get_counts = lru_cache(_MAX_CACHED_SETS)(self._count_constructions)
        self.get_example = lru_cache(_MAX_CACHED_EXAMPLES)(self._load_example)

    def _iter_batches(self, set_name: str) -> Iterator[TreeSample]:
        """Yield the trees of a set with the annotation of all sets, and with its sampling units."""
        tree_set = self._sets[set_name]
        for batch in self._archive.iter_batches(set_name):
            yield replace(
                batch,
                forest=select_annotation(batch, tree_set.annotation),
                documents=batch.documents if tree_set.has_documents else batch.keys,
            )

    def _count_constructions(self, set_name: str) -> ConstructionCounts:
        weights = self._design.compute_weights(self._archive.get_tree_sizes(set_name))
        return count_constructions(self._iter_batches(set_name), weights / weights.max())

    def _load_example(self, set_name: str, entry: int) -> Example:
        """Return the example of the construction `entry` of `get_counts(set_name)`."""
        _, set_tree_index, node, kind = self.get_counts(set_name).examples[entry].tolist()
        batch, tree_index = self._archive.locate_tree(set_name, set_tree_index)
        tree = batch.forest.take([tree_index])
        return build_example(batch, tree_index, constructions.select_marked_nodes(tree, kind, node))

    def find_occurrences(self, construction: str, set_name: str) -> list[Occurrence]:
        results = []
        for batch in self._iter_batches(set_name):
            occurrences = constructions.extract_constructions(batch.forest, batch.rows["language"])
            code = pc.index(occurrences.names.dictionary, construction).as_py()
            matches = np.flatnonzero(occurrences.names.indices.to_numpy() == code)
            matches = matches[np.argsort(occurrences.nodes[matches])]
            tree_indices, starts = np.unique(occurrences.trees[matches], return_index=True)
            span_groups = np.split(batch.spans[occurrences.nodes[matches]], starts)[1:]
            trees = convert_to_trees(batch.rows.take(tree_indices))
            for tree, spans in zip(trees, span_groups, strict=True):
                text = (tree.text or "").encode()
                results.append(Occurrence(tree, sorted(convert_to_character_spans(text, spans))))
        return sorted(results, key=lambda result: _get_location(result.tree))

    def iter_constructions(self, set_name: str) -> Iterator[tuple[Tree, list[str]]]:
        for batch in self._iter_batches(set_name):
            occurrences = constructions.extract_constructions(batch.forest, batch.rows["language"])
            offsets = compute_offsets(np.bincount(occurrences.trees, minlength=len(batch.rows)))
            names = occurrences.names.take(np.argsort(occurrences.trees)).dictionary_decode()
            name_lists = pa.LargeListArray.from_arrays(offsets, names).to_pylist()
            for tree, tree_names in zip(convert_to_trees(batch.rows), name_lists, strict=True):
                yield tree, sorted(set(tree_names))


def _get_location(tree: Tree) -> tuple[str, str, int, str]:
    return tree.source, tree.path, tree.start_line, tree.id
