"""Converts clones to SARIF 2.1.0, the input format of code scanning services."""

import re
from typing import Any
from urllib.parse import quote

import xxhash

from treeembed.common.formatting import escape_control_characters, format_count, format_similarity
from treeembed.common.version import __version__
from treeembed.results.core import CloneGroup, ClonePair, Clones, Rejected, Tree

# GitHub rejects a result with more than 1,000 locations, and displays only 100.
MAX_RELATED_LOCATIONS = 100
_MAX_MESSAGE_LINKS = 5
_RULE_DESCRIPTIONS = {
    "clone": "A function or sentence is a near-duplicate of another.",
    "unverified-clone": "Two trees may be near-duplicates, but exceed the edit distance limit.",
    "unchecked-input": "A new function, record or file could not be checked for clones.",
}


def build_sarif_log(clones: Clones[Any], is_gate: bool = False) -> dict[str, Any]:
    """Return one result per group or pair and, with `is_gate`, one per unchecked input."""
    rules = [
        {"id": rule_id, "shortDescription": {"text": description}}
        for rule_id, description in _RULE_DESCRIPTIONS.items()
    ]
    driver = {"name": "treeembed", "version": __version__, "rules": rules}
    results = [_build_clone_result(entry, clones) for entry in clones]
    if is_gate:
        results += [_build_unchecked_result(rejected, clones) for rejected in clones.unchecked]
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": results}],
    }


def _escape_message_text(text: str) -> str:
    """Escape brackets, which delimit links in a message, and braces, which delimit placeholders."""
    without_links = re.sub(r"([\\\[\]])", r"\\\1", escape_control_characters(text))
    return re.sub(r"([{}])", r"\1\1", without_links)


def _build_artifact_location(item: Tree | Rejected, clones: Clones[Any]) -> dict[str, str]:
    repository_path = clones.get_repository_path(item)
    base_id = item.source if repository_path is None else "%SRCROOT%"
    return {"uri": quote(repository_path or item.path), "uriBaseId": base_id}


def _build_unchecked_result(rejected: Rejected, clones: Clones[Any]) -> dict[str, Any]:
    location = {
        "artifactLocation": _build_artifact_location(rejected, clones),
        "region": {"startLine": max(rejected.line, 1)},
    }
    reason = _escape_message_text(rejected.cause)
    return {
        "ruleId": "unchecked-input",
        "level": "error",
        "message": {"text": f"Could not be checked for clones: {reason}."},
        "locations": [{"physicalLocation": location}],
    }


def _build_tree_location(tree: Tree, clones: Clones[Any]) -> dict[str, Any]:
    return {
        "physicalLocation": {
            "artifactLocation": _build_artifact_location(tree, clones),
            "region": {"startLine": tree.start_line, "endLine": tree.end_line},
        },
        "message": {"text": _escape_message_text(tree.name)},
    }


def _format_clone_message(entry: ClonePair | CloneGroup, clones: Clones[Any]) -> str:
    first_member, *other_members = entry.members
    links = [
        f"[{_escape_message_text(f'{tree.name} at {clones.format_location(tree)}')}]({location_id})"
        for location_id, tree in enumerate(other_members[:_MAX_MESSAGE_LINKS], 1)
    ]
    if omitted_count := len(other_members) - len(links):
        links.append(format_count(omitted_count, "other"))
    if entry.similarity is None:
        details = "too large to verify"
    else:
        details = f"similarity {format_similarity(entry.similarity)}"
    name = _escape_message_text(first_member.name)
    verb = "is" if entry.verified else "may be"
    return f"{name} {verb} a near-duplicate of {', '.join(links)} ({details})."


def _build_clone_result(entry: ClonePair | CloneGroup, clones: Clones[Any]) -> dict[str, Any]:
    first_member, *other_members = entry.members
    fingerprint = xxhash.xxh3_128_hexdigest(f"{first_member.id}{other_members[0].id}".encode())
    return {
        "ruleId": "clone" if entry.verified else "unverified-clone",
        "level": "warning" if entry.verified else "note",
        "message": {"text": _format_clone_message(entry, clones)},
        "locations": [_build_tree_location(first_member, clones)],
        "relatedLocations": [
            {"id": location_id, **_build_tree_location(tree, clones)}
            for location_id, tree in enumerate(other_members[:MAX_RELATED_LOCATIONS], 1)
        ],
        "partialFingerprints": {"members/v1": fingerprint},
        "properties": {"similarity": entry.similarity, "edits": entry.edits},
    }
