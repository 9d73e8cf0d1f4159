"""Train a shipped model: python training/train_shipped.py search|paper DATA OUT [OPTION...]

DATA contains the Universal Dependencies treebanks listed in corpus.toml. A repository is read from
DATA/OWNER/NAME if it is checked out there, and is otherwise fetched at its listed commit. Options
are passed to `treeembed train`. `search` also trains on random trees, written to DATA/generated.
"""

import json
import sys
import tomllib
from pathlib import Path

import conllu

import treeembed
from treeembed.cli.main import main

SCRIPT_DIRECTORY = Path(__file__).parent
OPTIONS_BY_RECIPE = {"search": [], "paper": ["--steps", "5000", "--class-weight", "0"]}
CORPUS = tomllib.loads((SCRIPT_DIRECTORY / "corpus.toml").read_text())
# The benchmarks generate their trees with other seeds.
SEED = 9_000_001
TREE_COUNT_BY_FAMILY = {"uniform": 40_000, "markov": 5000, "context-free": 15_000}


def write_random_trees(data_directory):
    """Write random trees modeled on two dev splits, as CoNLL-U and JSONL, and return the input."""
    names = ("UD_English-EWT", "UD_French-GSD")
    reference_inputs = [data_directory / name / "*-ud-dev.conllu*" for name in names]
    output_directory = data_directory / "generated"
    output_directory.mkdir(exist_ok=True)
    for family, count in TREE_COUNT_BY_FAMILY.items():
        text = "".join(treeembed.generate(family, reference_inputs, count, seed=SEED))
        (output_directory / f"{family}.conllu").write_text(text)
        trees = (
            {"parents": [word["head"] - 1 for word in sentence]} for sentence in conllu.parse(text)
        )
        (output_directory / f"{family}.jsonl").write_text("\n".join(map(json.dumps, trees)))
    return f"generated={output_directory}"


def iter_inputs(data_directory):
    for treebank in CORPUS["treebanks"]:
        yield f"{treebank}={data_directory / treebank}"
    for name, entry in CORPUS["repositories"].items():
        url = f"https://github.com/{name}#{entry['commit']}"
        yield f"{name}={data_directory / name}" if (data_directory / name).is_dir() else url


if __name__ == "__main__":
    if len(sys.argv) < 4 or sys.argv[1] not in OPTIONS_BY_RECIPE:
        sys.exit(__doc__)
    recipe, data_directory, model_directory, *options = sys.argv[1:]
    for pattern in tomllib.loads((SCRIPT_DIRECTORY / "held-out.toml").read_text())["files"]:
        options += ["--exclude", pattern]
    arguments = "--recipe", recipe, "--out", model_directory, *OPTIONS_BY_RECIPE[recipe], *options
    extra_inputs = [write_random_trees(Path(data_directory))] if recipe == "search" else []
    sys.exit(main(["train", *iter_inputs(Path(data_directory)), *extra_inputs, *arguments]))
