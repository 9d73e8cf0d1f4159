"""Sampling of reported pairs, and lookup of their model-labelled verdicts."""

import csv
import tempfile

import xxhash


def sort_by_hash(pairs):
    """Return `pairs` in a pseudorandom order.

    A prefix of this order, and so its labels, mostly survives a small change in a tool's output.
    """
    return sorted(pairs, key=lambda pair: xxhash.xxh3_64_digest(repr(pair).encode()))


def read_labels(path, positive_label):
    """Map each pair of locations in the TSV file `path` to whether it has `positive_label`."""
    with path.open() as lines:
        rows = csv.reader((line for line in lines if not line.startswith("#")), delimiter="\t")
        return {(first, second): label == positive_label for first, second, label in rows}


def report_unlabelled_pairs(samples, labels, labels_path):
    """Write the pairs of `samples` that are not in `labels` to a temporary file."""
    if unlabelled_pairs := sorted(set().union(*samples) - labels.keys()):
        with tempfile.NamedTemporaryFile("w", suffix=".tsv", delete=False) as file:
            file.writelines(f"{first}\t{second}\n" for first, second in unlabelled_pairs)
        print(f"{len(unlabelled_pairs)} pairs need labels in {labels_path.name}; see {file.name}")
