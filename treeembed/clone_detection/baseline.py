"""Baseline files, and matching of current trees to known ones across moves and renames."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from treeembed.clone_detection.tree_table import TreeTable
from treeembed.common.arrays import BoolArray, Indices, Int64Array
from treeembed.common.errors import TreeembedError
from treeembed.common.urls import expand_path
from treeembed.readers.chunks import open_text
from treeembed.storage.outputs import write_output

# (content key, path, qualified name)
TreeIdentity = tuple[str, str, str]
# The fields of a `TreeIdentity` that must be equal in each matching pass, strictest first.
_MATCH_FIELDS: tuple[tuple[int, ...], ...] = ((0, 1, 2), (0, 2), (0,))


class Baseline(BaseModel):
    """`accepted` lists trees with known clones, and `unchecked` known input without a tree."""

    format: Literal["treeembed-baseline-1", "treeembed-baseline-2"]
    accepted: list[TreeIdentity]
    unchecked: list[TreeIdentity] = []


def mark_unknown(
    current: Sequence[TreeIdentity],
    known: Iterable[TreeIdentity],
    match_fields: Sequence[tuple[int, ...]] = _MATCH_FIELDS,
) -> BoolArray:
    """Return a mask of the `current` trees that are not matched by a `known` tree.

    Each known tree matches at most one current tree with the same content key: preferably one with
    the same path and name, then one with the same name, and otherwise the first.
    """
    is_unknown = np.ones(len(current), bool)
    unmatched = Counter(known)
    for fields in match_fields:
        get_key = itemgetter(*fields)
        unmatched_by_key = defaultdict(list)
        for identity in unmatched.elements():
            unmatched_by_key[get_key(identity)].append(identity)
        for index in np.flatnonzero(is_unknown).tolist():
            if matches := unmatched_by_key.get(get_key(current[index])):
                unmatched[matches.pop()] -= 1
                is_unknown[index] = False
    return is_unknown


def mark_unaccepted(tree_table: TreeTable, baseline: Baseline, is_in_focus: BoolArray) -> BoolArray:
    """Return a mask of the rows that `baseline` does not accept.

    Among rows with equal fingerprints, those with `is_in_focus` are matched last.
    """
    accepted_keys = {key for key, _, _ in baseline.accepted}
    rows: Int64Array = np.argsort(is_in_focus, kind="stable")
    match_fields = _MATCH_FIELDS
    if baseline.format == "treeembed-baseline-1":
        # Its fingerprints include docstrings and lack label variants, so many have changed.
        match_fields = (_MATCH_FIELDS[0], (1, 2), *_MATCH_FIELDS[1:])
    else:
        rows = rows[[key in accepted_keys for key in _format_fingerprints(tree_table, rows)]]
    is_new = np.ones(len(tree_table), bool)
    identities = _build_identities(tree_table, rows)
    is_new[rows] = mark_unknown(identities, baseline.accepted, match_fields)
    return is_new


def read_baseline(path: str) -> Baseline:
    try:
        with open_text(expand_path(path).open("rb")) as stream:
            return Baseline.model_validate_json(stream.read())
    except FileNotFoundError:
        raise TreeembedError(
            f"{path}: no such baseline; create it with `update_baseline=True`"
        ) from None
    except ValidationError:
        raise TreeembedError(
            f"{path} is not a baseline file in UTF-8; check it for a merge conflict, or delete it "
            "and recreate it with `update_baseline=True`"
        ) from None


def write_baseline(
    path: str, tree_table: TreeTable, rows: Indices, unchecked: Sequence[TreeIdentity]
) -> None:
    """Write one line for each row, sorted by path, so that diffs of the file are easy to review."""

    def format_identities(identities: Iterable[TreeIdentity]) -> str:
        sorted_identities = sorted(identities, key=itemgetter(1, 2, 0))
        return "[\n" + ",\n".join(map(json.dumps, sorted_identities)) + "\n]"

    fields = f'"accepted": {format_identities(_build_identities(tree_table, rows))}'
    if unchecked:
        fields += f', "unchecked": {format_identities(unchecked)}'
    write_output(path, f'{{"format": "treeembed-baseline-2", {fields}}}\n'.encode())


def _format_fingerprints(tree_table: TreeTable, rows: Indices) -> list[str]:
    fingerprints = tree_table.get_column("fingerprint")[rows].tolist()
    return [f"{fingerprint:016x}" for fingerprint in fingerprints]


def _build_identities(tree_table: TreeTable, rows: Indices) -> list[TreeIdentity]:
    table = tree_table.metadata.select(["path", "qualified_name"]).take(np.asarray(rows, np.int64))
    paths, names = (column.to_pylist() for column in table.columns)
    return list(zip(_format_fingerprints(tree_table, rows), paths, names, strict=True))
