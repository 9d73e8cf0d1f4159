"""Generated CoNLL-U with the sentence lengths and line widths of a Universal Dependencies file."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treeembed.trees.random_trees import generate_random_trees

RELATIONS = ["nsubj", "obj", "obl", "nmod", "amod", "det", "case", "advmod", "conj", "punct"]
TAGS = ["NOUN", "VERB", "ADJ", "ADP", "DET", "PRON", "ADV", "PUNCT"]
FEATURES = ["_", "Number=Sing", "Definite=Def|PronType=Art", "Mood=Ind|Tense=Past|VerbForm=Fin"]
VOCABULARY_SIZE = 20_000


def generate_sentence_forest(sentence_count, seed, family="uniform"):
    """Return random trees of 18 nodes on average."""
    rng = np.random.default_rng(seed)
    sizes = rng.gamma(2.5, 7.2, sentence_count).round().clip(1, 200).astype(np.int64)
    return generate_random_trees(family, sizes, rng)


def generate_conllu(sentence_count, seed, family="uniform"):
    """Return CoNLL-U bytes with `sent_id` and `text` comments, forms, lemmas, tags and features."""
    forest = generate_sentence_forest(sentence_count, seed, family)
    rng = np.random.default_rng([seed, 1])
    root_indices = np.repeat(forest.offsets[:-1], forest.tree_sizes)
    heads = np.empty(len(root_indices), np.int64)
    parent_positions = forest.positions[forest.get_parent_indices()] + 1
    heads[root_indices + forest.positions] = np.where(forest.parents < 0, 0, parent_positions)

    def sample_column(values):
        return pa.array(values).take(rng.integers(len(values), size=len(root_indices)))

    def format_integers(values):
        return pa.array(values).cast(pa.string())

    def join_sentences(column, separator):
        return pc.binary_join(pa.LargeListArray.from_arrays(forest.offsets, column), separator)

    forms = sample_column([f"w{index:x}" for index in range(VOCABULARY_SIZE)])
    tags = sample_column(TAGS)
    relations = pc.if_else(heads == 0, "root", sample_column(RELATIONS))
    word_ids = format_integers(np.arange(len(root_indices)) - root_indices + 1)
    columns = [word_ids, forms, forms, tags, tags, sample_column(FEATURES), format_integers(heads)]
    lines = pc.binary_join_element_wise(*columns, relations, "_", "_", "\t")
    sentences = pc.binary_join_element_wise(
        f"# sent_id = s{seed}-",
        format_integers(np.arange(sentence_count)),
        "\n# text = ",
        join_sentences(forms, " "),
        "\n",
        join_sentences(lines, "\n"),
        "\n\n",
        "",
    )
    return "".join(sentences.to_pylist()).encode()
