"""Alignment of a parse whose sentence order differs from that of the gold treebank."""

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from treeembed.common.arrays import Int64Array, compute_offsets, concatenate_ranges
from treeembed.evaluation.word_alignment import WordAlignment, compute_token_offsets, normalize_form
from treeembed.loading.treebank import Treebank


def align_in_gold_order(gold: Treebank, system: Treebank) -> tuple[Treebank, WordAlignment]:
    """Return `system`, with its sentences in gold order if they were not, and its alignment."""
    gold_indices = _match_sentences(gold, system)
    is_matched = gold_indices >= 0
    if (np.diff(gold_indices[is_matched]) > 0).all():
        return system, WordAlignment(gold, system)
    # An unmatched sentence stays after the matched sentence that precedes it.
    anchors = np.maximum.accumulate(np.where(is_matched, np.arange(len(gold_indices)), 0))
    reordered = _take_sentences(system, np.argsort(gold_indices[anchors], kind="stable"))
    candidates = [(reordered, WordAlignment(gold, reordered))]
    if not is_matched.all() or len(system.sentences) != len(gold.sentences):
        # A short sentence can match by coincidence, so the original order wins a tie.
        candidates.insert(0, (system, WordAlignment(gold, system)))
    return max(candidates, key=lambda candidate: int((candidate[1].gold_word_indices >= 0).sum()))


def _match_sentences(gold: Treebank, system: Treebank) -> Int64Array:
    """Return the index of each system sentence's gold sentence, or -1.

    Sentences match by sent_id and text, then by text, then by a sent_id that is not a number.
    """
    gold_texts, system_texts = _list_texts(gold), _list_texts(system)
    gold_ids = [tree.name for tree in gold.sentences]
    system_ids = [tree.name for tree in system.sentences]
    gold_indices = np.full(len(system_texts), -1)

    def match_remaining(gold_keys: Sequence[Hashable], system_keys: Sequence[Hashable]) -> None:
        unmatched: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for index in np.setdiff1d(np.arange(len(gold_keys)), gold_indices).tolist():
            unmatched[gold_keys[index]].append(index)
        for index in np.flatnonzero(gold_indices < 0).tolist():
            if candidates := unmatched.get(system_keys[index]):
                gold_indices[index] = candidates.popleft()

    match_remaining(
        list(zip(gold_ids, gold_texts, strict=True)),
        list(zip(system_ids, system_texts, strict=True)),
    )
    match_remaining(gold_texts, system_texts)
    match_remaining(gold_ids, [None if name.isdecimal() else name for name in system_ids])
    return gold_indices


def _list_texts(treebank: Treebank) -> list[str]:
    spans = pairwise(compute_token_offsets(treebank).tolist())
    return [normalize_form("".join(treebank.tokens[start:end])) for start, end in spans]


def _take_sentences(treebank: Treebank, order: Int64Array) -> Treebank:
    """Return `treebank` with its sentences permuted by `order`."""
    token_offsets = compute_token_offsets(treebank)
    word_counts = np.diff(treebank.offsets)[order]
    words = concatenate_ranges(treebank.offsets[order], word_counts)
    tokens = concatenate_ranges(token_offsets[order], np.diff(token_offsets)[order])
    heads = treebank.heads[words]
    return replace(
        treebank,
        sentences=[treebank.sentences[index] for index in order],
        forest=treebank.forest.take(order),
        documents=[treebank.documents[index] for index in order],
        offsets=compute_offsets(word_counts),
        forms=[treebank.forms[index] for index in words],
        heads=np.where(heads < 0, -1, np.argsort(words)[heads]),
        relations=[treebank.relations[index] for index in words],
        tokens=[treebank.tokens[index] for index in tokens],
        token_indices=np.argsort(tokens)[treebank.token_indices[words]],
        is_in_multiword_token=treebank.is_in_multiword_token[words],
    )
