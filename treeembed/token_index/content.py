"""Content keys that are stricter than `tokens`: for deduplication, and for exact copies.

Deduplication has no minimum tree size, and a small function may differ from an unrelated one only
in the field or global that it reads. Every name is therefore a token unless the function binds it.
"""

import re
from collections.abc import Mapping
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit, uint64
from numpy.typing import NDArray

from treeembed.common.arrays import ByteArray, Int32Array, Int64Array, UInt64Array
from treeembed.readers import brackets, conllu, languages
from treeembed.readers.node_labels import remove_variants
from treeembed.token_index.tokens import (
    AT_SIGN,
    DOLLAR_SIGN,
    HASH_MULTIPLIER,
    KIND_CODE,
    KIND_CONSTITUENCY,
    NO_TOKEN,
    ROLE_ARGUMENTS,
    ROLE_BINDS_FIRST_CHILD,
    ROLE_IDENTIFIER,
    ROLE_LITERAL,
    ROLE_LOGIC,
    ROLE_NAME,
    ROLE_SIGNATURE,
    compute_label_roles,
    compute_vocabulary_roles,
    extract_text_arrays,
    hash_span,
    is_binding,
    is_definition_name,
    is_member_access,
)
from treeembed.trees.forest import Forest

# These roles occupy the bits above those of `tokens`.
_ROLE_BINDS_CHILDREN = 1 << 11
_ROLE_NAMED_BY_FIRST_IDENTIFIER = 1 << 12
_ROLE_LABELLED_BY_FIRST_CHILD = 1 << 13
_ROLE_ESCAPE = 1 << 14
_ROLE_THROW = 1 << 15
_ROLE_FILE_ROOT = 1 << 16
_ROLE_MUTABLE = 1 << 17
_ROLE_PATTERNS = {
    _ROLE_BINDS_CHILDREN: r"parameter|^reference_declarator$|_pattern$|^(catch_clause|resource"
    r"|catch_declaration|exception_variable|lambda_expression|arrow_function|foreach_statement"
    r"|declaration_expression|for|for_range_loop|let_condition|instanceof_expression|pattern)$",
    _ROLE_NAMED_BY_FIRST_IDENTIFIER: r"^(method|function_declaration|function_definition)$",
    _ROLE_LABELLED_BY_FIRST_CHILD: r"^keyword_argument$",
    _ROLE_MUTABLE: r"^mutable_specifier$",
    _ROLE_ESCAPE: r"^escape_",
    _ROLE_THROW: r"^((raise|throw)_|macro_invocation)",
    _ROLE_FILE_ROOT: r"^(module|program|translation_unit|source_file|compilation_unit|chunk)$",
}
# A stub uses no variable, makes no call except to throw, and stays within these limits.
_MAX_STUB_TOKENS = 2
_MAX_STUB_SIGNATURE_TOKENS = 7
_MAX_STUB_LITERAL_BYTES = 24
_NEWLINE = ord("\n")
_SPACE = ord(" ")


@cache
def _compute_content_roles(label: str) -> int:
    label = remove_variants(label)
    roles = sum(role for role, pattern in _ROLE_PATTERNS.items() if re.search(pattern, label))
    # Field initializers are the content of a constructor, so they do not count as its signature.
    return roles if label == "field_initializer_list" else roles | compute_label_roles(label)


def _mark_wordless(summary: Mapping[str, pa.Array]) -> np.ndarray:
    token_lists = summary["tokens"]
    return token_lists.values.to_numpy()[token_lists.offsets.to_numpy()[:-1]] == NO_TOKEN


def _mark_languages(table: pa.Table, *names: str) -> np.ndarray:
    return pc.is_in(table["language"], pa.array(names)).to_numpy()


def compute_content_columns(
    table: pa.Table, summary: Mapping[str, pa.Array]
) -> dict[str, pa.Array]:
    """Return replacements for the `tokens` and `fingerprint` of `summary`, and `lacks_words`.

    Two functions have equal fingerprints if one is the other with its variables and its name
    consistently renamed. A stub has no other content, so its name is part of its fingerprint.
    """
    forest = Forest.from_arrow(table)
    text_arrays = extract_text_arrays(table)
    offsets, hashes, content_hashes = _compute_content_tokens(
        forest.offsets,
        forest.parents,
        forest.labels,
        np.array(list(map(_compute_content_roles, forest.vocabulary)), np.uint32),
        forest.hash_labels(),
        *text_arrays,
    )
    is_code = text_arrays.kinds == KIND_CODE
    code_tokens = pa.LargeListArray.from_arrays(offsets, hashes)
    code_fingerprints = summary["shape"].to_numpy() ^ content_hashes
    is_sentence = _mark_languages(table, conllu.LANGUAGE, brackets.LANGUAGE)
    return {
        "tokens": pc.if_else(is_code, code_tokens, summary["tokens"]),
        "fingerprint": pc.if_else(is_code, code_fingerprints, summary["fingerprint"]),
        "lacks_words": pa.array(is_sentence & _mark_wordless(summary)),
    }


def compute_copy_keys(table: pa.Table, summary: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Return two hashes for each row, which are equal for exact copies.

    `text_key` hashes the text without whitespace, or the tree if there are no words. `length_key`
    is for stores with no text, and hashes the tree and the length of each identifier or word.
    """
    forest = Forest.from_arrow(table)
    kinds, texts, text_offsets, starts, ends = extract_text_arrays(table)
    shapes = summary["shape"].to_numpy()
    text_hashes = _hash_texts(
        forest.offsets, forest.parents, kinds, texts, text_offsets, starts, ends
    )
    is_code = _mark_languages(table, *languages.LANGUAGE_NAMES)
    is_wordless = _mark_wordless(summary) & ~is_code

    local_indices = np.arange(len(starts)) - np.repeat(forest.offsets[:-1], forest.tree_sizes)
    is_leaf = np.append(forest.parents[1:] != local_indices[:-1], True)
    is_word = np.repeat(_mark_languages(table, conllu.LANGUAGE), forest.tree_sizes)
    is_word |= is_leaf & np.repeat(_mark_languages(table, brackets.LANGUAGE), forest.tree_sizes)
    is_identifier = (
        compute_vocabulary_roles(forest)[forest.labels] & (ROLE_IDENTIFIER | ROLE_NAME) > 0
    )
    is_word |= is_leaf & is_identifier & np.repeat(is_code, forest.tree_sizes)
    lengths = np.where(is_word, ends - starts, 0)
    return {
        "text_key": pa.array(np.where(is_wordless, shapes, text_hashes)),
        "length_key": pa.array(shapes ^ _hash_sequences(forest.offsets, lengths)),
    }


@njit(inline="always")
def _combine_hashes(state: np.uint64, value: np.uint64) -> np.uint64:
    return (state ^ (state >> uint64(29)) ^ value) * uint64(HASH_MULTIPLIER) + uint64(1)


@njit(cache=True, nogil=True)
def _hash_sequences(offsets: Int64Array, values: Int32Array) -> UInt64Array:
    hashes = np.zeros(len(offsets) - 1, np.uint64)
    for tree in range(len(hashes)):
        for value in values[offsets[tree] : offsets[tree + 1]]:
            hashes[tree] = _combine_hashes(hashes[tree], uint64(value))
    return hashes


@njit(inline="always")
def _hash_without_whitespace(state: np.uint64, text: ByteArray) -> np.uint64:
    for byte in text:
        if byte > _SPACE:
            state = _combine_hashes(state, uint64(byte))
    return state


@njit(cache=True, nogil=True)
def _hash_texts(
    offsets: Int64Array,
    parents: Int32Array,
    kinds: Int64Array,
    texts: ByteArray,
    text_offsets: Int64Array,
    starts: Int32Array,
    ends: Int32Array,
) -> UInt64Array:
    """Hash each tree's text. A bracketed tree's text includes labels, so hash only its leaves."""
    hashes = np.zeros(len(kinds), np.uint64)
    for tree, kind in enumerate(kinds):
        root, end = offsets[tree], offsets[tree + 1]
        text = texts[text_offsets[tree] : text_offsets[tree + 1]]
        if kind != KIND_CONSTITUENCY:
            hashes[tree] = _hash_without_whitespace(hashes[tree], text)
            continue
        for node in range(root, end):
            if node + 1 == end or parents[node + 1] != node - root:
                hashes[tree] = _hash_without_whitespace(
                    hashes[tree], text[starts[node] : ends[node]]
                )
    return hashes


@njit(inline="always")
def _hash_literal(text: ByteArray) -> np.uint64:
    """Hash `text` without the indentation of its lines, which changes when a function moves."""
    state = uint64(1)
    is_indentation = False
    for byte in text:
        is_indentation = byte == _NEWLINE or (is_indentation and byte <= _SPACE)
        if not is_indentation:
            state = _combine_hashes(state, uint64(byte))
    return state


@njit(cache=True, nogil=True)
def _find_bound_names(
    parents: Int32Array,
    labels: Int32Array,
    roles: NDArray[np.uint32],
    text: ByteArray,
    starts: Int32Array,
    ends: Int32Array,
) -> tuple[UInt64Array, int]:
    """Return the sorted hashes of the names that a tree binds, and the node of its name or 0."""
    variables = np.empty(len(parents), np.uint64)
    variable_count = 0
    name_node = 0
    is_function = not roles[labels[0]] & _ROLE_FILE_ROOT
    for node in range(1, len(parents)):
        role, parent_role = roles[labels[node]], roles[labels[parents[node]]]
        is_leaf = node + 1 == len(parents) or parents[node + 1] != node
        if not (is_leaf and role & (ROLE_IDENTIFIER | ROLE_NAME)):
            continue
        # In Ruby, Swift and Scala, no parameter list has to follow the name.
        is_first_name = parents[node] == node - 1 or (parents[node] == 0 and not name_node)
        is_definition = is_definition_name(parents, labels, roles, node) or (
            is_first_name
            and parent_role & _ROLE_NAMED_BY_FIRST_IDENTIFIER > 0
            and role & ROLE_IDENTIFIER > 0
        )
        if is_definition and is_function and not name_node:
            name_node = node
        elif role & ROLE_IDENTIFIER and (
            is_definition
            or parent_role & _ROLE_BINDS_CHILDREN
            or (parent_role & ROLE_BINDS_FIRST_CHILD and roles[labels[node - 1]] & _ROLE_MUTABLE)
            or text[max(starts[node] - 1, 0)] == DOLLAR_SIGN
            or is_binding(parents, labels, roles, node)
        ):
            variables[variable_count] = hash_span(text, starts[node], ends[node])
            variable_count += 1
    return np.sort(variables[:variable_count]), name_node


@njit(cache=True, nogil=True)
def _collect_function_tokens(
    parents: Int32Array,
    labels: Int32Array,
    roles: NDArray[np.uint32],
    label_hashes: UInt64Array,
    text: ByteArray,
    starts: Int32Array,
    ends: Int32Array,
    output: UInt64Array,
) -> tuple[int, np.uint64]:
    """Write one tree's tokens to `output`. Return their count and a hash of all its content."""
    node_count = len(parents)
    variables, name_node = _find_bound_names(parents, labels, roles, text, starts, ends)
    name_hash = hash_span(text, starts[name_node], ends[name_node]) if name_node else uint64(0)
    # Recursion needs a branch. Without one, a call of the function's name targets an overload.
    can_recurse = np.any(roles[labels] & ROLE_LOGIC)
    first_uses = np.zeros(len(variables), np.int64)

    token_count = 0
    signature_token_count = 0
    content_hash = uint64(0)
    signature_root = node_count
    has_content = False
    has_call = False
    has_throw = False
    for node in range(node_count):
        role = roles[labels[node]]
        start, end = starts[node], ends[node]
        is_leaf = node + 1 == node_count or parents[node + 1] != node
        next_role = roles[labels[node + 1]] if node + 1 < node_count else 0
        if parents[node] < signature_root:
            signature_root = node if role & ROLE_SIGNATURE else node_count
        is_in_body = signature_root == node_count
        has_throw |= role & _ROLE_THROW > 0
        has_call |= is_in_body and role & ROLE_ARGUMENTS > 0
        if role & ROLE_LOGIC:
            token = label_hashes[labels[node]]
        elif role & ROLE_LITERAL and (is_leaf or next_role & _ROLE_ESCAPE):
            token = _hash_literal(text[start:end])
            has_content |= is_in_body and not has_throw and end - start > _MAX_STUB_LITERAL_BYTES
        elif is_leaf and role & (ROLE_IDENTIFIER | ROLE_NAME) and node != name_node:
            if (
                parents[node] == node - 1
                and roles[labels[node - 1]] & _ROLE_LABELLED_BY_FIRST_CHILD
            ):
                continue
            token = hash_span(text, start, end)
            is_decorator = text[max(start - 1, 0)] == AT_SIGN
            if role & ROLE_IDENTIFIER and (is_decorator or not is_member_access(text, start)):
                index = np.searchsorted(variables, token)
                if index < len(variables) and variables[index] == token:
                    # A variable is identified by the node that first mentions it.
                    first_uses[index] = first_uses[index] or node
                    content_hash = _combine_hashes(content_hash, uint64(first_uses[index]))
                    has_content |= is_in_body
                    continue
                if token == name_hash and next_role & ROLE_ARGUMENTS and can_recurse:
                    continue
        else:
            continue
        content_hash = _combine_hashes(content_hash, token)
        output[token_count] = token
        token_count += is_in_body
        signature_token_count += not is_in_body

    has_content |= has_call and not has_throw
    has_content |= signature_token_count > _MAX_STUB_SIGNATURE_TOKENS
    # A throw statement adds an exception type and a message.
    has_content |= token_count > _MAX_STUB_TOKENS + has_throw
    if name_node and not has_content:
        content_hash = _combine_hashes(content_hash, name_hash)
        output[token_count] = name_hash
        token_count += 1
    return token_count, content_hash


@njit(cache=True, nogil=True)
def _compute_content_tokens(
    offsets: Int64Array,
    parents: Int32Array,
    labels: Int32Array,
    roles: NDArray[np.uint32],
    label_hashes: UInt64Array,
    kinds: Int64Array,
    texts: ByteArray,
    text_offsets: Int64Array,
    starts: Int32Array,
    ends: Int32Array,
) -> tuple[Int64Array, UInt64Array, UInt64Array]:
    """Return the offsets and hashes of each code tree's distinct tokens, and its content hash."""
    token_offsets = np.zeros(len(offsets), np.int64)
    hashes = np.empty(len(parents), np.uint64)
    content_hashes = np.zeros(len(kinds), np.uint64)
    for tree, kind in enumerate(kinds):
        root, end = offsets[tree], offsets[tree + 1]
        output = hashes[token_offsets[tree] :]
        token_count = 0
        if kind == KIND_CODE:
            text = texts[text_offsets[tree] : text_offsets[tree + 1]]
            nodes = parents[root:end], labels[root:end], roles, label_hashes
            token_count, content_hashes[tree] = _collect_function_tokens(
                *nodes, text, starts[root:end], ends[root:end], output
            )
            if token_count == 0:
                # A tree without tokens may match only a tree with equal content.
                output[0] = content_hashes[tree]
                token_count = 1
        distinct = np.unique(output[:token_count])
        output[: len(distinct)] = distinct
        token_offsets[tree + 1] = token_offsets[tree] + len(distinct)
    return token_offsets, hashes[: token_offsets[-1]].copy(), content_hashes
