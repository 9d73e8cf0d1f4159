"""Generated treebanks with documents, tags and unique texts."""

import random

RELATIONS = ("nsubj", "obj", "obl", "amod", "advmod", "det")


def generate_sentence(rng, sentence_id, before_probability=0.5, size=None, comments=()):
    """Return a root whose dependents each precede it with `before_probability`."""
    size = size or rng.randint(6, 20)
    root_id = 1 + sum(rng.random() < before_probability for _ in range(size - 1))
    lines = [*comments, f"# sent_id = {sentence_id}"]
    for word_id in range(1, size + 1):
        head, relation = (0, "root") if word_id == root_id else (root_id, rng.choice(RELATIONS))
        upos = "VERB" if word_id == root_id else rng.choice(["NOUN", "PRON"])
        form = f"w{rng.getrandbits(24)}"
        lines.append(f"{word_id}\t{form}\t_\t{upos}\t_\t_\t{head}\t{relation}\t_\t_")
    return "\n".join(lines) + "\n\n"


def generate_documents(sizes, seed, id_format="{seed}x{document}x{index}", has_newdoc=True):
    """Return documents of `sizes` sentences, each with a word order of its own."""
    rng = random.Random(seed)
    sentences = []
    for document, size in enumerate(sizes):
        before_probability = rng.uniform(0.1, 0.9)
        for index in range(size):
            comments = [f"# newdoc id = d{seed}-{document}"] if has_newdoc and index == 0 else []
            sentence_id = id_format.format(seed=seed, document=document, index=index + 1)
            sentences.append(
                generate_sentence(rng, sentence_id, before_probability, None, comments)
            )
    return "".join(sentences)


def split_sentences(text):
    return [f"{block}\n" for block in text.strip().split("\n\n")]


def translate_words(text):
    """Return the same trees over other words."""
    return text.replace("\tw", "\tv")
