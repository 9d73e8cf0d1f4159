"""Word alignment of two parses of one text, which may differ in segmentation and tokenization."""

import unicodedata
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise

import numpy as np

from treeembed.common.arrays import Int64Array, compute_offsets
from treeembed.loading.treebank import Treebank

_MAX_RESPELLED_TOKENS = 2
_MAX_LCS_CELLS = 10**6
_MIN_ALIGNED_SENTENCE_FRACTION = 0.5
# A half-open range of token indices.
Span = tuple[int, int]


class _TokenizedText:
    """The normalized tokens of a treebank, with their offsets in characters and in words."""

    def __init__(self, treebank: Treebank) -> None:
        self.treebank = treebank
        self.tokens = list(map(normalize_form, treebank.tokens))
        self.character_offsets = compute_offsets(list(map(len, self.tokens)))
        self.word_offsets = compute_offsets(np.bincount(treebank.token_indices))

    def get_text(self, span: Span) -> str:
        return "".join(self.tokens[slice(*span)])

    def get_token_boundaries(self, span: Span) -> Int64Array:
        """Return the character offset of each token boundary, relative to the start of `span`."""
        start, end = span
        return self.character_offsets[start : end + 1] - self.character_offsets[start]


class WordAlignment:
    """An alignment of system words to gold words.

    Attributes:
        gold_word_indices: For each system word, its gold word, or -1.
        gold_sentence_indices: For each system word, the gold sentence in whose text it starts. It
            is -1 for a whole system sentence if fewer than half of its words are in the gold text.
    """

    def __init__(self, gold: Treebank, system: Treebank) -> None:
        self._gold = _TokenizedText(gold)
        self._system = _TokenizedText(system)
        self.gold_word_indices = np.full(len(system.forms), -1)
        self._gold_token_indices = np.full(len(system.tokens), -1)
        for gold_span, system_span in self._iter_span_pairs():
            self._align_spans(gold_span, system_span)

        sentence_by_token = np.append(gold.sentence_indices[self._gold.word_offsets[:-1]], -1)
        sentences = sentence_by_token[self._gold_token_indices[system.token_indices]]
        starts = system.offsets[:-1]
        aligned_counts = np.add.reduceat(sentences >= 0, starts, dtype=int)
        aligned_fractions = aligned_counts / np.diff(system.offsets)
        is_in_gold = (aligned_fractions >= _MIN_ALIGNED_SENTENCE_FRACTION)[system.sentence_indices]
        self.gold_word_indices[~is_in_gold] = -1
        # A word that is not in the gold text inherits the gold sentence of the previous word, or
        # that of the first aligned word of its system sentence.
        first_sentences = np.minimum.reduceat(
            np.where(sentences < 0, len(sentence_by_token), sentences), starts
        )
        sentences = np.where(
            is_in_gold, np.maximum(sentences, first_sentences[system.sentence_indices]), -1
        )
        self.gold_sentence_indices: Int64Array = np.where(
            is_in_gold, np.maximum.accumulate(sentences), -1
        )

    def _iter_span_pairs(self) -> Iterator[tuple[Span, Span]]:
        """Split both texts into pairs of token spans, which have equal text wherever possible."""
        gold, system = self._gold, self._system
        full_spans = (0, len(gold.tokens)), (0, len(system.tokens))
        if self._has_equal_text(*full_spans):
            yield full_spans
            return
        gold_offsets = compute_token_offsets(gold.treebank)
        system_offsets = compute_token_offsets(system.treebank)
        gold_sentences = list(map(gold.get_text, pairwise(gold_offsets)))
        system_sentences = list(map(system.get_text, pairwise(system_offsets)))
        for gold_block, system_block in _iter_diff_blocks(gold_sentences, system_sentences):
            gold_start, gold_end = gold_offsets[list(gold_block)]
            system_start, system_end = system_offsets[list(system_block)]
            if self._has_equal_text((gold_start, gold_end), (system_start, system_end)):
                yield (gold_start, gold_end), (system_start, system_end)
                continue
            for gold_span, system_span in _iter_diff_blocks(
                gold.tokens[gold_start:gold_end], system.tokens[system_start:system_end]
            ):
                yield _shift_span(gold_span, gold_start), _shift_span(system_span, system_start)

    def _has_equal_text(self, gold_span: Span, system_span: Span) -> bool:
        return self._gold.get_text(gold_span) == self._system.get_text(system_span)

    def _align_spans(self, gold_span: Span, system_span: Span) -> None:
        (gold_start, gold_end), (system_start, system_end) = gold_span, system_span
        if self._has_equal_text(gold_span, system_span):
            gold_boundaries = self._gold.get_token_boundaries(gold_span)
            system_boundaries = self._system.get_token_boundaries(system_span)
        else:
            # A few consecutive tokens may differ in spelling, such as "(" and "-LRB-".
            token_count = gold_end - gold_start
            if token_count != system_end - system_start or token_count > _MAX_RESPELLED_TOKENS:
                return
            gold_boundaries = system_boundaries = np.arange(token_count + 1)
        self._gold_token_indices[system_start:system_end] = (
            gold_start + gold_boundaries.searchsorted(system_boundaries[:-1], "right") - 1
        )
        # Between two shared boundaries each side has one token, unless the tokenizations differ.
        _, gold_tokens, system_tokens = np.intersect1d(
            gold_boundaries, system_boundaries, assume_unique=True, return_indices=True
        )
        gold_words = self._gold.word_offsets[gold_start + gold_tokens]
        system_words = self._system.word_offsets[system_start + system_tokens]
        is_one_to_one = (np.diff(gold_words) == 1) & (np.diff(system_words) == 1)
        self.gold_word_indices[system_words[:-1][is_one_to_one]] = gold_words[:-1][is_one_to_one]
        for index in np.flatnonzero(~is_one_to_one).tolist():
            self._align_multiword_tokens(
                slice(*gold_words[index : index + 2]), slice(*system_words[index : index + 2])
            )

    def _align_multiword_tokens(self, gold_words: slice, system_words: slice) -> None:
        """The words of a multiword token have no character offsets, so they align by form."""
        gold, system = self._gold.treebank, self._system.treebank
        if (
            gold.is_in_multiword_token[gold_words].any()
            or system.is_in_multiword_token[system_words].any()
        ):
            gold_forms = list(map(normalize_form, gold.forms[gold_words]))
            system_forms = list(map(normalize_form, system.forms[system_words]))
            for gold_index, system_index in _iter_lcs_indices(gold_forms, system_forms):
                system_word = system_words.start + system_index
                self.gold_word_indices[system_word] = gold_words.start + gold_index


def normalize_form(form: str) -> str:
    return "".join(unicodedata.normalize("NFKC", form).casefold().split()) or "_"


def compute_token_offsets(treebank: Treebank) -> Int64Array:
    """Return the index of each sentence's first token, followed by the token count."""
    return np.append(treebank.token_indices[treebank.offsets[:-1]], len(treebank.tokens))


def _shift_span(span: Span, offset: int) -> Span:
    return span[0] + offset, span[1] + offset


def _iter_diff_blocks(a: Sequence[str], b: Sequence[str]) -> Iterator[tuple[Span, Span]]:
    """Yield the ranges in `a` and `b` of each equal or differing block."""
    for _, a_start, a_end, b_start, b_end in SequenceMatcher(None, a, b).get_opcodes():
        yield (a_start, a_end), (b_start, b_end)


def _iter_lcs_indices(a: Sequence[str], b: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield the index pairs of a longest common subsequence, or none above `_MAX_LCS_CELLS`."""
    if len(a) * len(b) > _MAX_LCS_CELLS:
        return
    lengths = np.zeros((len(a) + 1, len(b) + 1), int)
    for i in reversed(range(len(a))):
        row = np.maximum(lengths[i + 1, :-1], lengths[i + 1, 1:] + (np.array(b) == a[i]))
        lengths[i, :-1] = np.maximum.accumulate(row[::-1])[::-1]
    i = j = 0
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            yield i, j
            i, j = i + 1, j + 1
        elif lengths[i + 1, j] == lengths[i, j]:
            i += 1
        else:
            j += 1
