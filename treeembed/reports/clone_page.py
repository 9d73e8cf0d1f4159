"""The HTML report of clones: one self-contained page without JavaScript."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from treeembed.common.formatting import format_count, format_similarity
from treeembed.reports.code_listing import CodeListing, build_code_listing
from treeembed.reports.templating import render_page
from treeembed.results.alignment import AlignedTree
from treeembed.results.core import CloneGroup, ClonePair, Clones, Tree, compute_similarity

# Unverified entries, which sort last, are listed past this limit, up to as many again.
MAX_ENTRIES = 500
MAX_ALIGNED_MEMBERS = 8
MAX_LISTED_MEMBERS = 50
MAX_ALIGNED_NODES = 1_000_000
_MAX_UNCHECKED_INPUTS = 50
_EXPANDED_ENTRY_COUNT = 10

# Maps (entry index, member index) to the aligned trees of the entry's first member and that member.
Alignments = Mapping[tuple[int, int], tuple[AlignedTree, AlignedTree]]


class _Caption(NamedTuple):
    name: str
    location: str


class _MemberView(NamedTuple):
    """A member compared with its entry's first member. `listings` is None if it is not aligned."""

    caption: _Caption
    edit_count: int | None
    similarity: float | None
    listings: tuple[CodeListing | None, CodeListing | None] | None


class _EntryView(NamedTuple):
    """A group or pair. `caption` describes the first member, and `members` the others."""

    rank: int
    is_expanded: bool
    caption: _Caption
    summary: str
    members: list[_MemberView]
    omitted_member_count: int


def select_aligned_members(clones: Sequence[ClonePair | CloneGroup]) -> list[tuple[int, int]]:
    """Return (entry index, member index) for each member to align with its entry's first member."""
    selected = []
    node_count = 0
    for entry_index, entry in enumerate(clones[:MAX_ENTRIES]):
        for member_index, member in enumerate(entry.members[1 : MAX_ALIGNED_MEMBERS + 1], 1):
            node_count += entry.members[0].size + member.size
            if entry.verified and node_count <= MAX_ALIGNED_NODES:
                selected.append((entry_index, member_index))
    return selected


def render_clone_page(clones: Clones[Any], alignments: Alignments) -> str:
    """Return the page. Members that are in `alignments` are shown as side-by-side listings."""
    entry_indices = [
        index for index, entry in enumerate(clones) if index < MAX_ENTRIES or not entry.verified
    ][: 2 * MAX_ENTRIES]
    return render_page(
        "clone_page",
        entry_noun="pair" if clones and isinstance(clones[0], ClonePair) else "group",
        entry_count=len(clones),
        tree_count=clones.trees,
        unchecked_count=len(clones.unchecked),
        unchecked_inputs=[
            f"{rejected.source}: {rejected}"
            for rejected in clones.unchecked[:_MAX_UNCHECKED_INPUTS]
        ],
        # A generator, so that only one entry's listings are in memory at a time.
        entries=(_build_entry_view(clones, index, alignments) for index in entry_indices),
        omitted_entry_count=len(clones) - len(entry_indices),
    )


def _build_entry_view(clones: Clones[Any], entry_index: int, alignments: Alignments) -> _EntryView:
    entry: ClonePair | CloneGroup = clones[entry_index]
    first_member, *other_members = entry.members
    edit_counts = entry.edits if isinstance(entry, CloneGroup) else [0, entry.edits]
    member_views = []
    for member_index, member in enumerate(other_members[:MAX_LISTED_MEMBERS], 1):
        edit_count = edit_counts[member_index]
        similarity = None
        if edit_count is not None:
            similarity = compute_similarity(first_member, member, edit_count)
        listings = None
        if alignment := alignments.get((entry_index, member_index)):
            left, right = alignment
            listings = build_code_listing(left, first_member), build_code_listing(right, member)
        caption = _build_caption(clones, member)
        member_views.append(_MemberView(caption, edit_count, similarity, listings))
    return _EntryView(
        rank=entry_index + 1,
        is_expanded=entry_index < _EXPANDED_ENTRY_COUNT,
        caption=_build_caption(clones, first_member),
        summary=_format_entry_summary(entry),
        members=member_views,
        omitted_member_count=len(other_members) - len(member_views),
    )


def _build_caption(clones: Clones[Any], tree: Tree) -> _Caption:
    return _Caption(tree.name, clones.format_location(tree, with_end_line=True))


def _format_entry_summary(entry: ClonePair | CloneGroup) -> str:
    parts = []
    if isinstance(entry, CloneGroup):
        parts.append(format_count(len(entry.members), "member"))
    if entry.similarity is None:
        parts.append("unverified")
    else:
        parts.append(f"similarity {format_similarity(entry.similarity)}")
    if isinstance(entry, CloneGroup) and entry.verified:
        parts.append(f"saves {format_count(entry.saving, 'node')}")
    return ", ".join(parts)
