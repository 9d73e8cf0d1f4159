"""Clone pairs, groups and deduplication, compared with brute force and across join strategies."""

import random
import re
import tracemalloc
from itertools import combinations, permutations

import duckdb
import numpy as np
import pytest

import treeembed
from tests.samples import (
    format_function,
    format_jsonl,
    format_sentence,
    generate_function_families,
    generate_statements,
    generate_treebank,
    parse_content,
    snapshot_directory,
)
from treeembed import TreeembedError
from treeembed.clone_detection import candidates, deduplication, join
from treeembed.distances.ted import compute_edit_distances
from treeembed.distances.threshold import FilteredPairs
from treeembed.storage.backend import open_storage
from treeembed.vector_index import faiss_index

# `NAME` is a placeholder for the function name, and `A` to `D` for variable names.
FUNCTION_TEMPLATES = {
    "a.py": "def NAME(A, B):\n  C = load(A.path, 'rb')\n  for D in C.rows:\n    if D.size > 10:\n"
    "      B.append(parse(D.head, A.mode))\n  log.info('done', len(B))\n  return B\n",
    "A.java": 'class K { int NAME(File A, List B) { Reader C = open(A.path, "rb");'
    "for (Row D : C.rows()) { if (D.size() > 10) B.add(parse(D.head, A.mode)); }"
    'log.info("done", B.size()); return 0; } }\n',
    "a.go": 'func NAME(A File, B List) int { C := open(A.path, "rb")\nfor _, D := range C.rows {\n'
    'if D.size > 10 { B.add(parse(D.head, A.mode)) } }\nlog.info("done", len(B))\nreturn 0 }\n',
    "a.js": "function NAME(A, B) { const C = open(A.path, 'rb'); for (const D of C.rows) {"
    "if (D.size > 10) B.push(parse(D.head, A.mode)); } log.info('done', B.length); return B; }\n",
    "a.c": 'int NAME(File *A, List *B) { Reader *C = open(A->path, "rb"); for (Row *D = C->rows;'
    'D; D = D->next) { if (D->size > 10) add(B, parse(D->head)); } info("done"); return 0; }\n',
    "a.php": "<?php function NAME($A, $B) { $C = open($A->path, 'rb'); foreach ($C->rows as $D) {"
    "if ($D->size > 10) $B->add(parse($D->head)); } info('done', count($B)); return $B; } ?>\n",
}


@pytest.fixture
def find_clones(tmp_path):
    """Write `texts` to one file, and return its clones."""

    def find_clones(*texts, file_name="a.py", **options):
        (tmp_path / file_name).write_text("".join(texts))
        return treeembed.clones(tmp_path / file_name, **options)

    return find_clones


@pytest.fixture
def force_vector_join(monkeypatch):
    """Use the approximate vector join even for small inputs, with few initial neighbours."""
    monkeypatch.setattr(join, "_MAX_BRUTE_FORCE_CLASSES", 0)
    monkeypatch.setattr(candidates, "_INITIAL_NEIGHBOUR_COUNT", 4)
    monkeypatch.setattr(faiss_index, "_MAX_FLAT_INDEX_SIZE", 30)


def get_member_names(clones):
    return [sorted(member.name for member in clone.members) for clone in clones]


def get_edits_by_names(pairs):
    return {frozenset((pair.a.name, pair.b.name)): pair.edits for pair in pairs}


def compute_brute_force_pairs(text, min_similarity):
    parsed = parse_content(text, "a.py")
    first, second = np.triu_indices(len(parsed.forest), 1)
    distances = compute_edit_distances(parsed.forest.take(first), parsed.forest.take(second))
    sizes = parsed.forest.tree_sizes
    names = [metadata.name for metadata in parsed.tree_metadata]
    return {
        frozenset((names[index_a], names[index_b])): edits
        for index_a, index_b, edits in zip(first, second, distances.tolist(), strict=True)
        if 1 - edits / max(sizes[index_a], sizes[index_b]) >= min_similarity - 1e-9
    }


def build_nested_functions(outer_name, inner_name):
    inner_lines = format_function(inner_name, generate_statements(0)).strip().split("\n")
    return format_function(outer_name, [*inner_lines, f"return {inner_name}"])


def read_decisions(directory):
    return duckdb.sql(f"SELECT * FROM '{directory}/*.parquet' ORDER BY id").df()


def test_exact_join_without_filters_matches_brute_force(find_clones):
    text = "".join(generate_function_families(8, 8))
    pairs = find_clones(text, pairs=True, exact=True, min_overlap=0, min_nodes=1)
    assert get_edits_by_names(pairs) == compute_brute_force_pairs(text, 0.65)
    assert len(pairs) == len(get_edits_by_names(pairs)) > 100
    for pair in pairs:
        assert pair.similarity == pytest.approx(1 - pair.edits / max(pair.a.size, pair.b.size))


@pytest.mark.parametrize("min_overlap", [0.1, 0.55, 0.8, 1])
def test_token_join_matches_exact_join(find_clones, min_overlap):
    options = {"pairs": True, "min_overlap": min_overlap, "min_similarity": 0.5}
    functions = generate_function_families(10, 10)
    expected = find_clones(*functions, exact=True, **options)
    assert find_clones(*functions, **options) == expected != []


def test_vector_join_finds_family_larger_than_neighbour_count(find_clones, force_vector_join):
    lines = generate_statements(0, 12)
    family = [
        format_function(f"g{index}", [*lines, *generate_statements(index + 1, 2)])
        for index in range(60)
    ]
    text = "".join([*family, *generate_function_families(6, 4, seed=1)])
    actual = get_edits_by_names(find_clones(text, pairs=True, min_overlap=0, min_similarity=0.8))
    expected = compute_brute_force_pairs(text, 0.8)
    assert actual.items() <= expected.items()
    assert len(actual) >= 0.98 * len(expected) > 1700


@pytest.mark.parametrize("seed", range(3))
def test_groups_are_stars_that_cover_every_function_with_a_clone(find_clones, seed):
    functions = generate_function_families(4, 30, seed)
    edits_by_names = get_edits_by_names(find_clones(*functions, pairs=True))
    groups = find_clones(*functions)
    member_names = get_member_names(groups)
    assert set().union(*member_names) == set().union(*edits_by_names)
    savings = [group.saving for group in groups]
    assert savings == sorted(savings, reverse=True)
    assert max(map(len, member_names)) < 30
    assert not any(set(first) <= set(second) for first, second in permutations(member_names, 2))
    for group in groups:
        center, *members = group.members
        expected = [edits_by_names[frozenset((center.name, member.name))] for member in members]
        assert group.edits == [0, *expected]
        similarities = [
            1 - edits / max(center.size, member.size)
            for member, edits in zip(group.members, group.edits, strict=True)
        ]
        assert group.similarity == pytest.approx(min(similarities))


@pytest.mark.slow
def test_clones_of_sharded_store_equal_those_of_its_directory(tmp_path, out, small_chunks):
    (tmp_path / "code").mkdir()
    for index, text in enumerate(generate_function_families(10, 6)):
        (tmp_path / f"code/{index % 7}_{index}.py").write_text(text)
    store = treeembed.embed(tmp_path / "code", out)
    assert store.info().shards > 1
    assert store.clones() == treeembed.clones(out) == treeembed.clones(tmp_path / "code") != []


@pytest.mark.parametrize("file_name", FUNCTION_TEMPLATES)
def test_token_overlap_ignores_variable_names_but_not_calls(find_clones, file_name):
    def render_template(function_name, variable_prefix):
        text = FUNCTION_TEMPLATES[file_name].replace("NAME", function_name)
        return re.sub(r"\b[A-D]\b", lambda match: f"{variable_prefix}{match[0].lower()}", text)

    tokens = r"\b(load|open|path|rb|rows|size|10|append|add|push|parse|head|mode|info|done|next)\b"
    unrelated = re.sub(tokens, r"\g<1>0", render_template("third", "x"))
    texts = render_template("first", "x"), render_template("second", "y"), unrelated
    for min_overlap, expected in (
        (1, ["first", "second"]),
        (None, ["first", "second"]),
        (0, ["first", "second", "third"]),
    ):
        groups = find_clones(*texts, file_name=file_name, min_overlap=min_overlap)
        assert get_member_names(groups) == [expected]


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        (
            "a.py",
            "def F(r):\n for k, A in r:\n  with o(k) as B: A(B(k))\n C, D = r\n return F(C(D()))",
        ),
        ("a.go", "func F(r []int) { A, B := m(r)\nfor C, D := range r { F(A(C), B(D)) } }"),
        (
            "a.js",
            "function F(r) { const {A, B} = r, [C] = r; for (const D of r) F(A(B), C(D())); }",
        ),
        ("a.c", "int F(int *A) { int B, *C; double D[9]; return F(A + B + *C + D[0]); }"),
    ],
)
def test_tokens_exclude_called_or_capitalized_variables_and_recursion(find_clones, file_name, text):
    renamed = re.sub(r"\b[A-F]\b", r"\g<0>2", text)
    groups = find_clones(text, "\n", renamed, file_name=file_name, min_nodes=1, min_overlap=1)
    assert len(groups) == 1


def test_token_overlap_rejects_boilerplate_with_equal_structure(find_clones):
    texts = []
    for seed in range(3):
        assignments = [f"a.field{seed}_{index} = b" for index in range(10)]
        table = {f"{seed}k{index}": 20 * seed + index for index in range(9)}
        assertions = [f"a.assertEqual(b.get{seed}_{index}(), 1)" for index in range(4)]
        texts += [
            format_function(f"init{seed}", assignments),
            format_function(f"table{seed}", [f"return {table}"]),
            format_function(f"test_{seed}", ["b = Client()", *assertions]),
        ]
    assert find_clones(*texts) == []
    assert len(find_clones(*texts, min_overlap=0)) == 3


def test_skip_tests_excludes_only_test_functions(find_clones):
    texts = [
        format_function(name, generate_statements(0))
        for name in ("test_a", "test_b", "attest", "tester")
    ]
    assert get_member_names(find_clones(*texts)) == [["attest", "test_a", "test_b", "tester"]]
    assert get_member_names(find_clones(*texts, skip_tests=True)) == [["attest", "tester"]]


@pytest.mark.parametrize("pairs", [False, True])
def test_function_is_not_a_clone_of_its_nested_function(find_clones, pairs):
    nested_functions = build_nested_functions("outer", "inner")
    assert find_clones(nested_functions, pairs=pairs) == []
    clones = find_clones(
        nested_functions, format_function("separate", generate_statements(0)), pairs=pairs
    )
    assert clones
    assert all("separate" in names and len(names) == 2 for names in get_member_names(clones))


def test_groups_omit_nested_functions_of_a_reported_group(find_clones):
    groups = find_clones(build_nested_functions("p", "in_p"), build_nested_functions("q", "in_q"))
    assert get_member_names(groups) == [["p", "q"]]


def test_functions_on_one_line_are_not_treated_as_nested(find_clones):
    line = FUNCTION_TEMPLATES["a.js"].strip()
    groups = find_clones(line.replace("NAME", "p"), line.replace("NAME", "q"), file_name="a.js")
    assert get_member_names(groups) == [["p", "q"]]


@pytest.mark.slow
def test_many_copies_produce_one_group_and_a_linear_number_of_pairs(find_clones):
    texts = [format_function(f"f{index}", generate_statements(0, 4)) for index in range(10_000)]
    texts.append(format_function("near", generate_statements(0, 5)))
    assert [len(group.members) for group in find_clones(*texts)] == [10_001]
    assert len(find_clones(*texts, pairs=True)) == 10_000


@pytest.fixture
def large_family():
    """2,000 functions that differ only in their last statement."""
    return [
        format_function(f"f{index}", [*generate_statements(0), *generate_statements(index + 1, 1)])
        for index in range(2000)
    ]


@pytest.mark.slow
def test_clustering_of_large_family_computes_few_distances(find_clones, large_family, monkeypatch):
    batch_sizes = []
    compute_distances = FilteredPairs.compute_distances

    def record_batch_size(self, pair_indices):
        batch_sizes.append(len(pair_indices))
        return compute_distances(self, pair_indices)

    monkeypatch.setattr(FilteredPairs, "compute_distances", record_batch_size)
    assert [len(group.members) for group in find_clones(*large_family)] == [2000]
    assert 1999 <= sum(batch_sizes) < 3000


@pytest.mark.slow
def test_pair_count_above_limit_raises(find_clones, large_family, monkeypatch):
    monkeypatch.setattr(join, "MAX_PAIRS", 1000)
    with pytest.raises(TreeembedError, match="omit `pairs`"):
        find_clones(*large_family, pairs=True)


def test_verification_of_20000_node_functions_has_bounded_memory(find_clones):
    lines = generate_statements(0, 2000)
    texts = (
        format_function("a", lines),
        format_function("b", ["pass", *lines[:900], "pass", *lines[900:]]),
    )
    # Warm up, so that imports and JIT compilation are not measured.
    find_clones(*texts)
    tracemalloc.start()
    (pair,) = find_clones(*texts, pairs=True)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert pair.edits == 2
    assert pair.a.size > 20_000
    assert peak_bytes < 100e6


@pytest.mark.slow
def test_pair_beyond_distance_limit_is_reported_as_unverified(find_clones, tmp_path):
    lines = generate_statements(0, 3000)
    texts = format_function("a", lines), format_function("b", lines[:2400])
    (group,) = find_clones(*texts)
    assert (group.verified, group.similarity) == (False, None)
    assert get_member_names([group]) == [["a", "b"]]
    (pair,) = find_clones(*texts, pairs=True)
    assert (pair.verified, pair.edits, pair.similarity) == (False, None, None)
    groups = find_clones(*texts, format_function("c", lines[:2400]))
    assert get_member_names(groups)[-1] == ["a", "b", "c"]
    # The size ratio is 0.799, so the default threshold of `dedup` would rule the pair out.
    result = find_clones(*texts, dedup=True, out=tmp_path / "out", min_similarity=0.65)
    assert (result.kept, result.unverified) == (2, 1)


def test_across_reports_only_pairs_from_different_sources(tmp_path, out):
    functions = generate_function_families(6, 9)
    paths = [tmp_path / f"{index}.py" for index in range(3)]
    for index, path in enumerate(paths):
        path.write_text("".join(functions[index::3]))
    store = treeembed.embed(paths, out)
    expected = [pair for pair in store.clones(pairs=True) if pair.a.source != pair.b.source]
    assert store.clones(pairs=True, across=True) == expected != []
    groups = store.clones(across=True)
    assert all(len({member.source for member in group.members}) > 1 for group in groups)
    assert set().union(*get_member_names(groups)) == set().union(*get_member_names(expected))
    with pytest.raises(TreeembedError, match="`across` requires several inputs"):
        treeembed.clones(paths[0], across=True)


@pytest.mark.parametrize("min_overlap", [None, 0])
def test_against_finds_leaked_sentences(tmp_path, min_overlap, force_vector_join):
    def build_sentence(seed, name, word_count=14):
        rng = random.Random(seed)
        relations = ["nsubj", "obj", "det", "amod", "case", "obl", "conj", "cc"]
        words = [
            (f"w{seed}_{index}", rng.randint(1, index) if index else 0, rng.choice(relations))
            for index in range(word_count)
        ]
        return format_sentence(*words, name=name)

    train_sentences = [build_sentence(seed, f"s{seed}") for seed in (*range(60), 3)]
    test_sentences = [build_sentence(seed, f"t{seed}") for seed in (100, 101, 101)]
    test_sentences += [build_sentence(7, "same"), build_sentence(9, "shorter", word_count=13)]
    for split, sentences in (("train", train_sentences), ("test", test_sentences)):
        (tmp_path / split).mkdir()
        (tmp_path / split / "data.conllu").write_text("".join(sentences))
        treeembed.embed(tmp_path / split / "data.conllu", tmp_path / f"{split}.store")
    options = {"against": tmp_path / "train.store", "min_overlap": min_overlap}
    for input_name in ("test.store", "test"):
        pairs = treeembed.clones(tmp_path / input_name, pairs=True, **options)
        actual = [(pair.a.name, pair.b.name, pair.edits) for pair in pairs]
        assert actual == [("same", "s7", 0), ("shorter", "s9", 1)]
        groups = treeembed.clones(tmp_path / input_name, **options)
        assert [group.members for group in groups] == [pair.members for pair in pairs]


def test_store_without_text_compares_structure_and_warns(tmp_path, out, caplog):
    (tmp_path / "a.py").write_text("".join(generate_function_families(3, 4)))
    store = treeembed.embed(tmp_path / "a.py", out, text=False)
    expected = treeembed.clones(tmp_path / "a.py", min_overlap=0, pairs=True)
    assert get_edits_by_names(store.clones(pairs=True)) == get_edits_by_names(expected)
    assert "stores no text" in caplog.text
    assert store.clones(report=tmp_path / "a.html")
    assert "does not contain the source text" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize("exact", [False, True])
def test_dedup_drops_only_clones_of_kept_trees(
    find_clones, tmp_path, exact, force_vector_join, monkeypatch
):
    monkeypatch.setattr(deduplication, "ROWS_PER_FILE", 50)
    text = "".join(
        [*generate_function_families(5, 20), "def x(a): return a.x\n", "def y(a): return a.y\n"]
    )
    result = find_clones(
        text, dedup=True, out=tmp_path / "out", min_similarity=0.8, min_overlap=0, exact=exact
    )
    rows = read_decisions(tmp_path / "out").set_index("id")
    expected_edits = compute_brute_force_pairs(text, 0.8)
    assert len(rows) == 102
    assert rows.keep.sum() == rows.group.nunique() == result.kept
    assert rows[rows.name.isin(["x", "y"])].keep.sum() == 1
    for row_id, row in rows.iterrows():
        representative = rows.loc[row.representative]
        assert representative.keep
        assert representative.group == row.group
        assert row.keep == (row.representative == row_id)
        if not row.keep:
            assert row.edits == expected_edits[frozenset((row["name"], representative["name"]))]
    if exact:
        kept_pairs = combinations(rows[rows.keep].name, 2)
        assert not any(frozenset(pair) in expected_edits for pair in kept_pairs)


def test_dedup_groups_are_independent_of_record_order(find_clones, tmp_path):
    records = [
        {"id": index, "code": text, "language": "python"}
        for index, text in enumerate(generate_function_families(5, 9))
    ]

    def compute_groups(records):
        find_clones(format_jsonl(*records), file_name="a.jsonl", dedup=True, out=tmp_path / "out")
        return set(read_decisions(tmp_path / "out").groupby("group").id.agg(frozenset))

    expected = compute_groups(records)
    assert compute_groups(records[::-1]) == expected
    assert sum(map(len, expected)) == 45


def test_dedup_rejects_output_directory_with_unrelated_files(find_clones, tmp_path):
    output_directory = tmp_path / "out"
    find_clones(*generate_function_families(2, 2), dedup=True, out=output_directory)
    (output_directory / "notes.txt").write_text("unrelated")
    expected = snapshot_directory(output_directory)
    with pytest.raises(TreeembedError, match="contains other files"):
        find_clones(generate_treebank(5), file_name="a.conllu", dedup=True, out=output_directory)
    assert snapshot_directory(output_directory) == expected


def test_dedup_writes_to_object_storage(find_clones, bucket):
    for _ in range(2):
        assert (
            find_clones(generate_treebank(30), file_name="a.conllu", dedup=True, out=bucket).trees
            == 30
        )
    assert sorted(open_storage(bucket).list_files("")) == [".treeembed", "dedup-00000.parquet"]
