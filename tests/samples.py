"""Synthetic test data, reference implementations and shared test helpers."""

import io
import json
import random
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import zss
from hypothesis import strategies

from treeembed import Forest
from treeembed.readers import formats
from treeembed.readers.chunks import ParseResult, ReadOptions

RELATIONS = ["nsubj", "obj", "det", "amod", "case", "obl:tmod", "punct", "advmod"]


@strategies.composite
def labelled_trees(draw, max_node_count=12, alphabet="abc"):
    """Generate (parent indices in a random surface order, node labels)."""
    node_count = draw(strategies.integers(1, max_node_count))
    order = draw(strategies.permutations(range(node_count)))
    parents = [-1] * node_count
    for rank in range(1, node_count):
        parents[order[rank]] = order[draw(strategies.integers(0, rank - 1))]
    return parents, [draw(strategies.sampled_from(alphabet)) for _ in parents]


def build_forest(trees):
    return Forest.from_parents(*zip(*trees, strict=True))


def compute_zss_distance(first_tree, second_tree):
    """Return the tree edit distance according to the `zss` package."""

    def build_zss_tree(parents, labels):
        nodes = [zss.Node(label) for label in labels]
        for node, parent in zip(nodes, parents, strict=True):
            if parent >= 0:
                nodes[parent].addkid(node)
        return nodes[list(parents).index(-1)]

    return int(
        zss.simple_distance(
            build_zss_tree(*first_tree),
            build_zss_tree(*second_tree),
            label_dist=lambda x, y: int(x != y),
        )
    )


def convert_to_lists(forest):
    """Return each tree as a list of parent indices and a list of labels, in preorder."""
    return [
        (
            forest.parents[start:end].tolist(),
            [forest.vocabulary[code] for code in forest.labels[start:end]],
        )
        for start, end in zip(forest.offsets, forest.offsets[1:], strict=False)
    ]


def traverse_preorder(parents, node):
    children = [child for child, parent in enumerate(parents) if parent == node]
    return [
        node,
        *(descendant for child in children for descendant in traverse_preorder(parents, child)),
    ]


def assert_projective(forest):
    for start, end in zip(forest.offsets, forest.offsets[1:], strict=False):
        parents, positions = forest.parents[start:end].tolist(), forest.positions[start:end]
        assert traverse_preorder(parents, 0) == list(range(end - start)) == sorted(positions)
        for node in range(end - start):
            subtree_positions = positions[traverse_preorder(parents, node)]
            assert np.ptp(subtree_positions) == len(subtree_positions) - 1


def format_sentence(*words, name=None):
    """Return one CoNLL-U sentence. Each of `words` is (form, head, relation)."""
    lines = [f"# sent_id = {name}"] if name else []
    for word_id, (form, head, relation) in enumerate(words, 1):
        lines.append(f"{word_id}\t{form}\t_\t_\t_\t_\t{head}\t{relation}\t_\t_")
    return "\n".join(lines) + "\n\n"


def generate_treebank(count, seed=0, longest=14):
    rng = random.Random(seed)
    sentences = []
    for index in range(count):
        order = list(range(1, rng.randint(3, longest)))
        rng.shuffle(order)
        heads = {word: rng.choice(order[:rank]) if rank else 0 for rank, word in enumerate(order)}
        words = [
            (f"w{word_id}", heads[word_id], rng.choice(RELATIONS) if heads[word_id] else "root")
            for word_id in sorted(heads)
        ]
        sentences.append(format_sentence(*words, name=f"s{seed}-{index}"))
    return "".join(sentences)


def generate_python_module(count, seed=0):
    rng = random.Random(seed)

    def generate_expression(depth):
        if depth == 0 or rng.random() < 0.3:
            return rng.choice(["a", "b", "1", "'text'", "a.size"])
        template = rng.choice(["{} + {}", "{} * {}", "call({}, {})", "[{}, {}]", "({} < {})"])
        return template.format(generate_expression(depth - 1), generate_expression(depth - 1))

    def generate_statement():
        template = rng.choice(
            ["a = {}", "b += {}", "if {}:\n        return b", "for a in {}:\n        pass"]
        )
        return f"    {template.format(generate_expression(3))}\n"

    bodies = ("".join(generate_statement() for _ in range(rng.randint(1, 5))) for _ in range(count))
    return "\n\n".join(f"def f{seed}_{index}(a, b):\n{body}" for index, body in enumerate(bodies))


def generate_statements(seed, count=8):
    """Return `count` Python statements on `a` and `b`, with identifiers unique to `seed`."""
    rng = random.Random(seed)
    templates = [
        "a = {}(a, b.{})",
        "b += {}(a) * a.{}",
        "if {}(b) < a: b.{}(a)",
        "a = [{}(b), a.{}]",
    ]
    templates += ["for b in {}(a): a.{}(b, b)", "assert {}(a), b.{}", "b = a if {}() else -b.{}"]
    return [
        rng.choice(templates).format(f"call{seed}_{index}", f"part{seed}_{index}")
        for index in range(count)
    ]


def format_function(name, lines):
    return f"def {name}(a, b):\n" + "".join(f"    {line}\n" for line in lines) + "\n\n"


def generate_function_families(count, size, seed=0):
    """Return `count` families of `size` functions, shuffled.

    Each member is the previous one with up to two lines replaced.
    """
    rng = random.Random(seed)
    functions = []
    for family in range(count):
        lines = generate_statements(1000 * seed + family)
        for member in range(size):
            functions.append(format_function(f"f{family}_{member}", lines))
            for _ in range(rng.randrange(3)):
                lines[rng.randrange(len(lines))] = generate_statements(rng.randrange(10**9), 1)[0]
    rng.shuffle(functions)
    return functions


def format_jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def parse_content(content, path, **options):
    """Parse a file's content in this process."""
    options = ReadOptions(**options)
    stream = io.BytesIO(content.encode() if isinstance(content, str) else content)
    chunks = formats.split_into_chunks(stream, path, options, True)
    return ParseResult.concat([formats.parse_chunk(chunk, path, options) for chunk in chunks])


def read_store_rows(store, columns="*"):
    """Return the rows of `store`, sorted by id, as DuckDB reads them from the Parquet files."""
    with duckdb.connect() as connection:
        query = f"SELECT {columns} FROM read_parquet(?) ORDER BY id"
        return connection.execute(query, [f"{store}/trees/**/*.parquet"]).df()


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    assert (
        np.linalg.norm(actual - expected, axis=1) <= 0.01 * np.linalg.norm(expected, axis=1)
    ).all()


def assert_same_store(store, expected):
    columns = "id, source, path, name, start_line, end_line, text, parents::TEXT, labels::TEXT"
    assert read_store_rows(store, columns).equals(read_store_rows(expected, columns))
    assert_close(
        *(
            np.stack(read_store_rows(directory, "embedding").embedding)
            for directory in (store, expected)
        )
    )


def snapshot_directory(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


CLI_COMMAND = [sys.executable, "-m", "treeembed"]


def run_cli_subprocess(*arguments, **options):
    return subprocess.run(
        [*CLI_COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )


def run_git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(
        ["git", "-C", directory, *identity, *arguments], text=True
    ).strip()


def commit_all(directory):
    """Commit all files in `directory`, and return the commit hash."""
    run_git(directory, "-c", "init.defaultBranch=main", "init", "-q")
    run_git(directory, "add", "-A")
    run_git(directory, "commit", "-qm", "Change")
    return run_git(directory, "rev-parse", "HEAD")


def parse_json_output(result):
    """Return the JSON lines of a successful (exit code, stdout, stderr) `result`."""
    assert result[0] == 0, result
    return [json.loads(line) for line in result[1].splitlines()]
