"""Wall time of `index` on pathological inputs, and on each language and format."""

import gzip
import json
import shutil
from collections import defaultdict

import pyarrow as pa
import pyarrow.parquet as pq

import treeembed
from benchmarks.quality import HELD_OUT
from benchmarks.timing import STANDARD_LIBRARY, TREEEMBED, time_command
from tests.samples import convert_to_lists, format_jsonl, generate_python_module, generate_treebank

NODE_COUNT = 100_000


def _format_brackets(parents, labels):
    tokens = []
    open_nodes = []
    for node, (parent, label) in enumerate(zip(parents, labels, strict=True)):
        while open_nodes and open_nodes[-1] != parent:
            tokens.append(")")
            open_nodes.pop()
        tokens.append(f" ({label.replace(' ', '-')} w")
        open_nodes.append(node)
    return "".join(tokens) + ")" * len(open_nodes) + "\n"


def _write_inputs(treebanks_directory, output_directory):
    """Write the generated inputs, and yield the name and the paths of each."""
    sentences = convert_to_lists(treeembed.read(treebanks_directory).forest)
    records = [{"parents": parents, "labels": labels} for parents, labels in sentences]
    functions = treeembed.read([STANDARD_LIBRARY / name for name in ("asyncio", "unittest")]).trees
    treebank_texts = (
        gzip.decompress(file.read_bytes()).decode() for file in treebanks_directory.glob("*/*.gz")
    )
    for name, text in {
        "one.conllu": generate_treebank(1),
        "all.conllu": "".join(treebank_texts),
        "parents.jsonl": format_jsonl(*records),
        "brackets.mrg": "".join(_format_brackets(*tree) for tree in sentences),
        "code.jsonl": format_jsonl(
            *({"code": tree.text, "language": "python"} for tree in functions)
        ),
        "one-module.py": generate_python_module(5000),
        "deep.jsonl": json.dumps({"parents": list(range(-1, NODE_COUNT - 1))}),
        "wide.jsonl": json.dumps({"parents": [-1] + [0] * (NODE_COUNT - 1)}),
        "deep.py": "def f(a):\n    return a" + " + a" * (NODE_COUNT // 2),
        "wide.py": "def f(a):\n" + "    a()\n" * (NODE_COUNT // 4),
    }.items():
        (output_directory / name).write_text(text)
        yield name, [output_directory / name]
    pq.write_table(pa.Table.from_pylist(records), output_directory / "parents.parquet")
    yield "parents.parquet", [output_directory / "parents.parquet"]
    for index in range(100_000):
        file = output_directory / f"tiny/{index % 300}/{index}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(generate_python_module(1, index))
    yield "100,000 tiny files", [output_directory / "tiny"]


def _group_repositories_by_language(repositories_directory):
    repositories = defaultdict(list)
    for name, row in HELD_OUT["repositories"].items():
        if "commit" in row:
            repositories[row["language"]].append(repositories_directory / name)
    return repositories


def measure_input_types(arguments, scratch_directory):
    store = scratch_directory / "store"
    cases = list(_write_inputs(arguments.treebanks, scratch_directory))
    if arguments.repositories:
        cases += _group_repositories_by_language(arguments.repositories).items()
    for name, inputs in cases:
        command = TREEEMBED, "index", *inputs, "--out", store
        initial_duration = time_command(*command)
        rerun_duration = time_command(*command)
        sizes = pq.read_table(store / "trees", columns=["size"])["size"].to_numpy()
        counts = f"{len(sizes):,} trees, {sizes.sum():,} nodes"
        print(
            f"{name}: {counts}, {initial_duration:.1f} s; rerun {rerun_duration:.1f} s", flush=True
        )
        shutil.rmtree(store)
