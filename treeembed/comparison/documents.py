"""The keys of documents, which are the independent sampling units of a comparison."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from treeembed.common.arrays import BoolArray, UInt64Array
from treeembed.comparison.tree_sample import TreeSample, TreeSet
from treeembed.loading.document_names import get_document_names, has_document_prefixes

# A sign-flip test of n units has a minimum p-value of 2 ** (1 - n), which is below 0.05 from 6.
MIN_TEST_DOCUMENTS = 6


def compute_document_keys(rows: pa.Table, tree_keys: UInt64Array) -> UInt64Array:
    """Return a hash of each tree's path and document name, or its key if it has no document."""
    names = pc.binary_join_element_wise(rows["path"], get_document_names(rows), "\0")
    return np.where(is_valid(names), hash_strings(names), tree_keys)


def resolve_documents(pool: TreeSample, has_unnamed_document: bool) -> TreeSample:
    """Return `pool` with the document keys that only a whole set determines.

    A name that occurs in only one file gets a key without the path, which other sets can share.

    Args:
        pool: Trees with the keys of `compute_document_keys`.
        has_unnamed_document: Whether the set has a `# newdoc` without an id. Parsers start their
            output with one, so it is ignored if the set has no other document.
    """
    names = get_document_names(pool.rows, has_document_prefixes(pool.rows))
    if has_unnamed_document and len(np.unique(pool.documents)) == 1:
        return replace(pool, documents=pool.keys)
    name_keys = hash_strings(names)
    first_indices = np.unique(pool.documents, return_index=True)[1]
    unique_names, file_counts = np.unique(name_keys[first_indices], return_counts=True)
    keys = np.where(np.isin(name_keys, unique_names[file_counts > 1]), pool.documents, name_keys)
    return replace(pool, documents=np.where(is_valid(names), keys, pool.keys))


def link_documents(sets: Sequence[TreeSet]) -> list[TreeSet]:
    """Give a document the key of a larger one, of any set, that has most of its sentences.

    Copies and translations of a document then have one key, whatever their names. A sentence
    without a document joins the document of its translation.
    """
    tree_keys = np.concatenate([tree_set.pool.keys for tree_set in sets])
    unique_trees, trees = np.unique(tree_keys, return_inverse=True)
    if len(unique_trees) == len(trees):
        return list(sets)
    documents, indices, sizes = np.unique(
        np.concatenate([tree_set.pool.documents for tree_set in sets]),
        return_inverse=True,
        return_counts=True,
    )
    order = np.argsort(sizes, kind="stable")
    owner_ranks = np.zeros(len(unique_trees), np.int64)
    np.maximum.at(owner_ranks, trees, np.argsort(order)[indices])
    votes, counts = np.unique(indices * len(sizes) + order[owner_ranks[trees]], return_counts=True)
    voters, owners = np.divmod(votes, len(sizes))
    is_majority = 2 * counts > sizes[voters]
    documents[voters[is_majority]] = documents[owners[is_majority]]
    offsets = np.cumsum([len(tree_set.pool) for tree_set in sets])[:-1]
    return [
        replace(tree_set, pool=replace(tree_set.pool, documents=set_documents))
        for tree_set, set_documents in zip(sets, np.split(documents[indices], offsets), strict=True)
    ]


def count_documents(pool: TreeSample) -> int | None:
    """Return the number of documents in `pool`, or None if every tree is a unit of its own."""
    document_count = len(np.unique(pool.documents))
    return None if np.array_equal(pool.documents, pool.keys) else document_count


def hash_strings(strings: pa.ChunkedArray) -> UInt64Array:
    """Return a hash of each of `strings`. A null has the hash of the empty string."""
    encoded = strings.fill_null("").combine_chunks().dictionary_encode()
    values: Sequence[bytes] = encoded.dictionary.cast(pa.binary()).to_pylist()
    hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, values), np.uint64, len(values))
    return hashes[encoded.indices.to_numpy()]


def is_valid(values: pa.ChunkedArray) -> BoolArray:
    return values.is_valid().to_numpy()
