"""Content tokens: the parts of a tree's text that are invariant under variable renaming.

In code these are called names, members, types, constants, literals, operators, and the kinds of
branch and loop. In a sentence they are the words.
"""

import re
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit, uint64

from treeembed.common.arrays import (
    BoolArray,
    ByteArray,
    Int32Array,
    Int64Array,
    UInt16Array,
    UInt64Array,
    make_readonly_array,
)
from treeembed.readers import brackets, conllu, languages
from treeembed.readers.node_labels import remove_variants
from treeembed.store.rows import SPAN_COLUMNS, split_hashes
from treeembed.trees.forest import Forest

REQUIRED_COLUMNS = ("language", "digest", "text", *SPAN_COLUMNS)
# Placeholder for a tree without tokens, so that no token set is empty.
NO_TOKEN = 0

# The kind of a tree determines which of its nodes have a word.
KIND_WORDLESS = 0
KIND_CODE = 1
KIND_DEPENDENCY = 2
KIND_CONSTITUENCY = 3
_KIND_BY_LANGUAGE = {
    conllu.LANGUAGE: KIND_DEPENDENCY,
    brackets.LANGUAGE: KIND_CONSTITUENCY,
    **dict.fromkeys(languages.LANGUAGE_NAMES, KIND_CODE),
}

# Bit flags for the syntactic roles of a node label.
ROLE_IDENTIFIER = 1 << 0
ROLE_NAME = 1 << 1
ROLE_LITERAL = 1 << 2
ROLE_LOGIC = 1 << 3
ROLE_ARGUMENTS = 1 << 4
ROLE_PARAMETERS = 1 << 5
ROLE_BINDS_FIRST_CHILD = 1 << 6
ROLE_BINDS_ALL_CHILDREN = 1 << 7
ROLE_EXPRESSION_LIST = 1 << 8
ROLE_SIGNATURE = 1 << 9
ROLE_SHELL_WORD = 1 << 10
# The tree-sitter grammars use similar labels, so one pattern per role covers all languages.
_ROLE_PATTERNS = {
    ROLE_IDENTIFIER: r"^(identifier|name|implicit_parameter|statement_identifier"
    r"|shorthand_property_identifier.*|simple_identifier|variable_name)$",
    ROLE_NAME: r"(identifier|^constant|_variable|_type|^word|^special_variable_name)$",
    ROLE_LITERAL: r"^(?!null|bool).*(content|fragment|literal|number|integer|float|symbol"
    r"|character|pattern|text|string)$",
    ROLE_LOGIC: r" (?![=.]$|->)|^(if|for|foreach|enhanced_for|while|do|try|switch|match|loop|case"
    r"|unless|conditional|ternary|repeat|c_style_for)(_|$)|^(when_expression|guard_statement)$",
    ROLE_ARGUMENTS: r"^(argument_list|arguments|token_tree|value_arguments|call_suffix"
    r"|annotated_lambda)$",
    ROLE_PARAMETERS: r"(parameters|parameter_list)$",
    ROLE_BINDS_FIRST_CHILD: r"_parameter$|(variable|init|array|pointer)_declarator$|^(assignment"
    r"|let_declaration|for_statement|for_in_statement|for_in_clause|for_expression"
    r"|named_expression|var_spec|short_var_declaration|range_clause|va[lr]_definition"
    r"|binding|for_numeric_clause|variable_assignment)$",
    ROLE_BINDS_ALL_CHILDREN: r"parameters$|^(parameter_declaration|declaration"
    r"|enhanced_for_statement|pattern_list|(tuple|list|array|object|rest)_pattern"
    r"|as_pattern_target|left_assignment_list|variable_list|declaration_command)$",
    ROLE_EXPRESSION_LIST: r"^expression_list$",
    ROLE_SIGNATURE: r"(parameters|parameter_list)$|^(modifiers|attribute_list|throws|type"
    r"|type_annotation|field_initializer_list|parameter)$",
    ROLE_SHELL_WORD: r"^word$",
}

AT_SIGN = ord("@")
DOLLAR_SIGN = ord("$")
_DOT = ord(".")
_HYPHEN = ord("-")
_GREATER_THAN = ord(">")
_COLON = ord(":")
_UNDERSCORE = ord("_")
_UPPERCASE_A = ord("A")
_UPPERCASE_Z = ord("Z")

# Baseline files store fingerprints, so changing these constants invalidates them.
HASH_MULTIPLIER = 0x9E3779B97F4A7C15
_FNV_OFFSET_BASIS = 0xCBF29CE484222325
_FNV_PRIME = 0x100000001B3


class TextArrays(NamedTuple):
    """The text of a batch of trees, as arguments for the compiled kernels.

    Attributes:
        kinds: The `KIND_*` value of each tree.
        texts: The concatenated UTF-8 text of all trees.
        text_offsets: The offset of each tree's text in `texts`.
        starts: The start of each node's span, relative to its tree's text.
        ends: The end of each node's span, relative to its tree's text.
    """

    kinds: Int64Array
    texts: ByteArray
    text_offsets: Int64Array
    starts: Int32Array
    ends: Int32Array


@cache
def compute_label_roles(label: str) -> int:
    """Return the bit mask of the `ROLE_*` flags that apply to `label`."""
    label = remove_variants(label)
    return sum(role for role, pattern in _ROLE_PATTERNS.items() if re.search(pattern, label))


def compute_vocabulary_roles(forest: Forest) -> UInt16Array:
    return np.array([compute_label_roles(label) for label in forest.vocabulary], np.uint16)


def compute_shape_hashes(rows: pa.Table) -> pa.UInt64Array:
    """Return a 64-bit hash of each row's labelled tree, independent of its text."""
    return pa.array(split_hashes(rows["digest"])[:, 0])


def compute_token_columns(rows: pa.Table) -> dict[str, pa.Array]:
    """Return the columns `tokens` (distinct token hashes), `shape` and `fingerprint` of `rows`.

    A fingerprint ignores only a function's name, variable names, comments and formatting.
    """
    forest = Forest.from_arrow(rows)
    token_offsets, token_hashes, sequence_hashes = _compute_token_sets(
        forest.offsets,
        forest.parents,
        forest.labels,
        compute_vocabulary_roles(forest),
        forest.hash_labels(),
        *extract_text_arrays(rows),
    )
    shape_hashes = compute_shape_hashes(rows)
    return {
        "tokens": pa.LargeListArray.from_arrays(token_offsets, token_hashes),
        "shape": shape_hashes,
        "fingerprint": pa.array(shape_hashes.to_numpy() ^ sequence_hashes),
    }


def hash_node_words(rows: pa.Table, forest: Forest) -> tuple[UInt64Array, BoolArray]:
    """Return each node's word hash (0 if it has none), and a mask of the uncalled identifiers."""
    hashes = _hash_words(forest.offsets, forest.parents, *extract_text_arrays(rows))
    roles = compute_vocabulary_roles(forest)[forest.labels]
    is_called = np.append(roles[1:] & ROLE_ARGUMENTS > 0, False)
    return hashes, (hashes > 0) & (roles & ROLE_IDENTIFIER > 0) & ~is_called


def extract_text_arrays(rows: pa.Table) -> TextArrays:
    texts = rows["text"].fill_null("").cast(pa.large_string()).combine_chunks()
    _, offset_buffer, data_buffer = texts.buffers()
    text_offsets = np.frombuffer(offset_buffer, np.int64)[texts.offset :]
    text_bytes = np.frombuffer(data_buffer or b"", np.uint8)

    language_indices = pc.index_in(rows["language"], pa.array(list(_KIND_BY_LANGUAGE)))
    language_indices = language_indices.fill_null(len(_KIND_BY_LANGUAGE)).to_numpy()
    kinds = np.array([*_KIND_BY_LANGUAGE.values(), KIND_WORDLESS])[language_indices]
    kinds[rows["text"].is_null().to_numpy()] = KIND_WORDLESS

    starts, ends = (pc.list_flatten(rows[name]).to_numpy() for name in SPAN_COLUMNS)
    return TextArrays(
        kinds,
        make_readonly_array(text_bytes, np.uint8),
        make_readonly_array(text_offsets, np.int64),
        make_readonly_array(starts, np.int32),
        make_readonly_array(ends, np.int32),
    )


@njit(inline="always")
def _has_word(kind: int, is_leaf: bool, text: ByteArray, start: int, end: int) -> bool:
    is_blank = end <= start or (end - start == 1 and text[start] == _UNDERSCORE)
    return (is_leaf or kind == KIND_DEPENDENCY) and not is_blank


@njit(cache=True, nogil=True)
def _hash_words(
    offsets: Int64Array,
    parents: Int32Array,
    kinds: Int64Array,
    texts: ByteArray,
    text_offsets: Int64Array,
    starts: Int32Array,
    ends: Int32Array,
) -> UInt64Array:
    hashes = np.zeros(len(parents), np.uint64)
    for tree in np.flatnonzero(kinds != KIND_WORDLESS):
        root, end = offsets[tree], offsets[tree + 1]
        text = texts[text_offsets[tree] :]
        for node in range(root, end):
            is_leaf = node + 1 == end or parents[node + 1] != node - root
            if _has_word(kinds[tree], is_leaf, text, starts[node], ends[node]):
                hashes[node] = hash_span(text, starts[node], ends[node])
    return hashes


@njit(inline="always")
def hash_span(text: ByteArray, start: int, end: int) -> np.uint64:
    """Return the FNV-1a hash of `text[start:end]`."""
    state = uint64(_FNV_OFFSET_BASIS)
    for index in range(uint64(start), uint64(end)):
        state = (state ^ uint64(text[index])) * uint64(_FNV_PRIME)
    return state


@njit(inline="always")
def is_member_access(text: ByteArray, start: int) -> bool:
    """Return True if the identifier at `start` follows `.`, `->`, `::` or `@`, but not `..`."""
    if start < 2:
        return False
    last, second_last = text[start - 1], text[start - 2]
    if last == _DOT:
        return second_last != _DOT
    return (
        last == AT_SIGN
        or (last == _GREATER_THAN and second_last == _HYPHEN)
        or last == second_last == _COLON
    )


@njit(inline="always")
def is_definition_name(
    parents: Int32Array, labels: Int32Array, roles: UInt16Array, node: int
) -> bool:
    """Return True if a parameter list directly follows `node`, or it names a shell function."""
    if node == 1 and roles[labels[node]] & ROLE_SHELL_WORD:
        return True
    next_node = min(node + 1, len(parents) - 1)
    return roles[labels[next_node]] & ROLE_PARAMETERS > 0 and parents[next_node] <= parents[node]


@njit(inline="always")
def is_binding(parents: Int32Array, labels: Int32Array, roles: UInt16Array, node: int) -> bool:
    """Return True if the identifier `node` binds a variable or a function name."""
    parent = parents[node]
    target = parent if parent and roles[labels[parent]] & ROLE_EXPRESSION_LIST else node
    binding_roles = ROLE_BINDS_ALL_CHILDREN
    if parents[target] == target - 1:
        binding_roles |= ROLE_BINDS_FIRST_CHILD
    is_variable = roles[labels[parents[target]]] & binding_roles > 0
    return is_variable or is_definition_name(parents, labels, roles, node)


@njit(cache=True, nogil=True)
def _collect_code_tokens(
    parents: Int32Array,
    labels: Int32Array,
    roles: UInt16Array,
    label_hashes: UInt64Array,
    text: ByteArray,
    starts: Int32Array,
    ends: Int32Array,
    output: UInt64Array,
) -> tuple[int, np.uint64]:
    """Write one tree's tokens to `output`. Return their count and a hash of their sequence.

    Signature tokens contribute only to the hash, because every override or overload repeats them.
    """
    node_count = len(parents)
    variable_count = 0
    for node in range(1, node_count):
        if roles[labels[node]] & ROLE_IDENTIFIER and is_binding(parents, labels, roles, node):
            output[variable_count] = hash_span(text, starts[node], ends[node])
            variable_count += 1
    variables = np.sort(output[:variable_count])

    token_count = 0
    sequence_hash = uint64(0)
    signature_root = node_count
    for node in range(node_count):
        role = roles[labels[node]]
        start, end = starts[node], ends[node]
        is_last = node + 1 == node_count
        if parents[node] < signature_root:
            signature_root = node if role & ROLE_SIGNATURE else node_count
        next_role = 0 if is_last else roles[labels[node + 1]]
        if role & ROLE_LOGIC:
            token = label_hashes[labels[node]]
        elif role & (ROLE_IDENTIFIER | ROLE_NAME | ROLE_LITERAL) and (
            is_last or parents[node + 1] != node
        ):
            if not role & ROLE_LITERAL and is_definition_name(parents, labels, roles, node):
                continue
            token = hash_span(text, start, end)
            if role & ROLE_IDENTIFIER and not is_member_access(text, start):
                is_capitalized = start < end and _UPPERCASE_A <= text[start] <= _UPPERCASE_Z
                is_called = next_role & ROLE_ARGUMENTS > 0
                if not (is_capitalized or is_called) or text[max(start - 1, 0)] == DOLLAR_SIGN:
                    continue
                index = np.searchsorted(variables, token)
                if index < len(variables) and variables[index] == token:
                    continue
        else:
            continue
        sequence_hash ^= (sequence_hash >> uint64(29)) ^ token
        sequence_hash *= uint64(HASH_MULTIPLIER)
        output[token_count] = token
        token_count += signature_root == node_count
    return token_count, sequence_hash


@njit(cache=True, nogil=True)
def _compute_token_sets(
    offsets: Int64Array,
    parents: Int32Array,
    labels: Int32Array,
    roles: UInt16Array,
    label_hashes: UInt64Array,
    kinds: Int64Array,
    texts: ByteArray,
    text_offsets: Int64Array,
    starts: Int32Array,
    ends: Int32Array,
) -> tuple[Int64Array, UInt64Array, UInt64Array]:
    """Return the offsets and hashes of each tree's distinct tokens, and its sequence hash."""
    token_offsets = np.zeros(len(offsets), np.int64)
    token_hashes = np.empty(len(parents), np.uint64)
    sequence_hashes = np.zeros(len(kinds), np.uint64)
    for tree, kind in enumerate(kinds):
        root, end = offsets[tree], offsets[tree + 1]
        text = texts[text_offsets[tree] : text_offsets[tree + 1]]
        output = token_hashes[token_offsets[tree] :]
        token_count = 0
        if kind == KIND_CODE:
            nodes = parents[root:end], labels[root:end], roles, label_hashes
            spans = starts[root:end], ends[root:end]
            token_count, sequence_hashes[tree] = _collect_code_tokens(*nodes, text, *spans, output)
        elif kind != KIND_WORDLESS:
            for node in range(root, end):
                is_leaf = node + 1 == end or parents[node + 1] != node - root
                if _has_word(kind, is_leaf, text, starts[node], ends[node]):
                    output[token_count] = hash_span(text, starts[node], ends[node])
                    sequence_hashes[tree] *= uint64(HASH_MULTIPLIER)
                    sequence_hashes[tree] ^= output[token_count]
                    token_count += 1
        if token_count == 0:
            output[0] = NO_TOKEN
            token_count = 1
        output[:token_count].sort()
        distinct_count = 1
        for token in output[1:token_count]:
            output[distinct_count] = token
            distinct_count += token != output[distinct_count - 1]
        token_offsets[tree + 1] = token_offsets[tree] + distinct_count
    return token_offsets, token_hashes[: token_offsets[-1]].copy(), sequence_hashes
