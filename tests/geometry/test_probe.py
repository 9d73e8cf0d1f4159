import shutil
import sys
from collections import defaultdict
from xml.etree import ElementTree

import conllu
import numpy as np
import pytest
import torch
from scipy import stats
from scipy.sparse.csgraph import minimum_spanning_tree

import treeembed
from tests.samples import format_sentence, generate_treebank, parse_json_output
from treeembed import geometry
from treeembed.common.progress import Progress
from treeembed.loading.treebank import read_treebank
from treeembed.probing import encoders, metrics, sentences
from treeembed.probing.fitting import FittedProbe
from treeembed.probing.probe import compute_squared_distances, train_probe

MULTIWORD_TOKEN_LINE = "1-2\tw1w2" + "\t_" * 8 + "\n"
# It has a multiword token, markup, a word without any subword, and two roots.
EDGE_CASE_SENTENCE = MULTIWORD_TOKEN_LINE + format_sentence(
    ("w1", 0, "root"), ("w2", 1, "obj"), ("<b>$\u200b", 1, "obj"), ("\u200b", 0, "root")
)
TEST_SPLIT_PATH = "treebank/x-ud-test.conllu"


@pytest.fixture(scope="module")
def inputs_directory(tmp_path_factory):
    """A directory with `treebank`, and `bert`: random weights and a window of ten subwords."""
    import transformers

    directory = tmp_path_factory.mktemp("probe")
    special_tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokens = [*special_tokens, "w", *(f"##{digit}" for digit in range(10))]
    tokenizer = transformers.BertTokenizer({token: index for index, token in enumerate(tokens)})
    tokenizer.save_pretrained(directory / "bert")
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=16,
        max_position_embeddings=14,
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
    )
    transformers.BertModel(config).save_pretrained(directory / "bert")
    (directory / "treebank").mkdir()
    for seed, (split, count) in enumerate([("train", 60), ("dev", 10), ("test", 20)]):
        path = directory / f"treebank/x-ud-{split}.conllu"
        path.write_text(generate_treebank(count, seed) + EDGE_CASE_SENTENCE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(directory / "cache"))
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        yield directory


@pytest.fixture(scope="module")
def fit_result(inputs_directory):
    paths = (inputs_directory / name for name in ("treebank", "bert", "probe"))
    return geometry.fit(*paths, rank=8, epochs=1)


def compute_word_states(model, text, layer):
    gold = read_treebank(text)
    encoder = encoders.load_word_encoder(str(model))
    batches = list(encoder.iter_hidden_states(gold, np.arange(len(gold.sentences)), [layer]))
    word_indices = np.concatenate([indices for indices, _ in batches])
    assert sorted(word_indices) == list(range(len(gold.forms)))
    return torch.cat([states[0] for _, states in batches])[np.argsort(word_indices)]


def list_forms(conllu_text):
    return [[word["form"] for word in words] for words in conllu.parse(conllu_text)]


def test_word_state_is_the_mean_of_its_subwords_in_short_and_windowed_sentences(inputs_directory):
    import transformers

    model_directory = inputs_directory / "bert"
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_directory)
    model = transformers.AutoModel.from_pretrained(model_directory)

    def encode_words(forms):
        inputs = tokenizer(forms, is_split_into_words=True, return_tensors="pt")
        return model(**inputs).last_hidden_state[0].detach()

    def build_chain(forms):
        return format_sentence(*[(form, head, "dep") for head, form in enumerate(forms)])

    short_forms = ["w1", "w23", "w"]
    long_forms = [f"w{index}" for index in range(30)]
    text = build_chain(long_forms) + build_chain(short_forms) + EDGE_CASE_SENTENCE
    actual = compute_word_states(model_directory, text, 2)
    short_states = encode_words(short_forms)
    first_window_states = encode_words(long_forms[:5])
    expected = torch.stack(
        [
            first_window_states[1:3].mean(0),
            short_states[1:3].mean(0),
            short_states[3:6].mean(0),
            short_states[6],
        ]
    )
    torch.testing.assert_close(actual[[0, 30, 31, 32]], expected, atol=0.05, rtol=0)
    assert actual.isfinite().all()


def test_uuas_and_spearman_match_scipy_reference():
    gold = read_treebank(generate_treebank(60))
    batches = list(sentences.iter_batches(gold, np.arange(60), 7))
    points = torch.tensor(np.random.default_rng(0).normal(size=(len(gold.forms), 3)))
    correct_count = gold_count = 0
    correlations_by_length = defaultdict(list)
    for batch in batches:
        for words, gold_distances in zip(batch.word_indices, batch.path_lengths, strict=True):
            distances = torch.cdist(points[words], points[words]).numpy()
            scored = np.flatnonzero([gold.relations[word] != "punct" for word in words])
            scored_words = words[scored]
            edges = np.argwhere(minimum_spanning_tree(distances[np.ix_(scored, scored)]).toarray())
            gold_edges = [
                {word, gold.heads[word]}
                for word in scored_words
                if gold.heads[word] in scored_words
            ]
            correct_count += sum(set(scored_words[edge]) in gold_edges for edge in edges)
            gold_count += len(gold_edges)
            correlations = [
                stats.spearmanr(row, gold_row).statistic
                for row, gold_row in zip(distances, gold_distances, strict=True)
            ]
            correlations_by_length[len(words)].append(np.mean(correlations))
    expected_spearman = np.mean(
        [np.mean(values) for length, values in correlations_by_length.items() if length >= 5]
    )
    actual = metrics.score_distances(
        gold, batches, lambda words: compute_squared_distances(points[words]).numpy()
    )
    assert actual == pytest.approx((correct_count / gold_count, expected_spearman))


def test_train_probe_recovers_trees_from_noisy_rotated_embedding():
    gold = read_treebank(generate_treebank(400))
    positions_by_tree = np.split(gold.forest.positions, gold.forest.offsets[1:-1])
    embeddings = geometry.pythagorean(gold.forest)
    signal = np.concatenate(
        [
            np.pad(points, ((0, 0), (0, 12 - points.shape[1])))[np.argsort(positions)]
            for points, positions in zip(embeddings, positions_by_tree, strict=True)
        ]
    )
    noise = np.random.default_rng(0).normal(size=(len(signal), 12))
    states = np.hstack([signal, noise]) @ stats.ortho_group.rvs(24, random_state=0)
    train_batches = list(sentences.iter_batches(gold, np.arange(300), 24))
    test_batches = list(sentences.iter_batches(gold, np.arange(300, 400), 24))
    probe = train_probe(states, train_batches, rank=16, epochs=20, seed=0)

    def predict_distances(word_indices):
        return compute_squared_distances(probe.project_words(states, word_indices)[0]).numpy()

    uuas, _ = metrics.score_distances(gold, test_batches, predict_distances)
    assert uuas > 0.97


def test_fit_scores_every_layer_on_the_test_split(inputs_directory, fit_result):
    expected = [("chain", None), ("input layer", 0), ("probe", 1), ("probe", 2)]
    assert [(score.method, score.layer) for score in fit_result.scores] == expected
    assert (fit_result.scores[0].sentences, fit_result.dev[0].sentences) == (21, 11)
    scores = geometry.score(fit_result.probe, inputs_directory / "treebank", layer=2)
    assert scores[-1].spearman == pytest.approx(fit_result.scores[-1].spearman, abs=0.01)


def test_fit_reuses_cached_activations(inputs_directory, fit_result, run_cli, monkeypatch):
    monkeypatch.setattr(encoders._LanguageModel, "iter_hidden_states", None)
    arguments = inputs_directory / "treebank", "--model", inputs_directory / "bert", "--out", "new"
    options = "--rank", 8, "--epochs", 1, "--layer", 2, "--format", "jsonl"
    rows = parse_json_output(run_cli("geometry", "fit", *arguments, *options))
    assert rows[-1] == pytest.approx(vars(fit_result.scores[-1]), abs=0.01)


def test_exported_trees_are_valid_input_for_other_commands(inputs_directory, fit_result, tmp_path):
    gold_path = inputs_directory / TEST_SPLIT_PATH
    text = "".join(geometry.export(fit_result.probe, gold_path))
    assert list_forms(text) == list_forms(gold_path.read_text())
    assert all(len(words.filter(head=0)) == 1 for words in conllu.parse(text))
    (tmp_path / "predicted.conllu").write_text(text)
    assert 0 < treeembed.parsers(gold_path, text)[0].uas < 100
    assert len(treeembed.compare([gold_path, tmp_path / "predicted.conllu"], trials=1)) == 1


def test_relations_returns_and_plots_mean_squared_distance(inputs_directory, fit_result, tmp_path):
    gold_path = inputs_directory / TEST_SPLIT_PATH
    chart_path = tmp_path / "relations.svg"
    results = geometry.relations(fit_result.probe, gold_path, chart_path)
    (actual,) = [result for result in results if result.relation == "det"]
    gold = read_treebank(gold_path)
    fitted = FittedProbe(fit_result.probe, None, None, Progress(False))
    projections = fitted.iter_projections(gold, np.arange(21))
    points = np.concatenate([sentence_points for sentence_points, _ in projections])
    expected = np.square(points - points[gold.heads]).sum(1)[np.array(gold.relations) == "det"]
    assert (actual.count, actual.mean) == (len(expected), pytest.approx(expected.mean()))
    assert actual.low < expected.mean() < actual.high
    assert f"det ({len(expected)})" in ElementTree.parse(chart_path).getroot().itertext()


@pytest.mark.slow
def test_gallery_escapes_markup_in_words(fit_result, browser, tmp_path):
    geometry.plot(
        fit_result.probe, EDGE_CASE_SENTENCE + generate_treebank(1), tmp_path / "gallery.html"
    )
    page = browser.new_page()
    page.goto((tmp_path / "gallery.html").as_uri())
    assert (page.locator("figure > svg").count(), page.locator("b").count()) == (2, 0)
    assert "<b>$" in page.locator("figure").first.text_content()


@pytest.mark.slow
@pytest.mark.usefixtures("inputs_directory")
@pytest.mark.parametrize(("model", "layer"), [("paper", 1), ("search", 0)])
def test_tree_encoder_states_align_with_words(model, layer, tmp_path):
    actual = compute_word_states(model, generate_treebank(30) + EDGE_CASE_SENTENCE, layer)[-4:]
    expected = compute_word_states(model, EDGE_CASE_SENTENCE, layer)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
    result = geometry.fit(generate_treebank(400), model, tmp_path / "probe", layer=layer, epochs=20)
    chain_score, *_, probe_score = result.scores
    assert probe_score.spearman > chain_score.spearman + 0.3
    assert geometry.score(tmp_path / "probe", generate_treebank(400))[0].sentences == 80


@pytest.mark.usefixtures("fit_result")
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit treebank --model bert --out new --layer 3", "has the layers 0 to 2"),
        ("fit treebank --model nobody/nothing --out new", "cannot load the model"),
        ("fit treebank --model bert --out treebank", "contains other files"),
        ("score treebank treebank", "is not a probe"),
        ("score probe treebank --model paper", 'the weights of "paper" differ'),
        ("plot probe treebank --out a.pdf", "--out must end in"),
        ("plot probe treebank --out a.png --sentence none", "has no sentence"),
    ],
)
def test_invalid_arguments_exit_with_usage_error(
    inputs_directory, run_cli, tmp_path, command, message
):
    shutil.copytree(inputs_directory, tmp_path, dirs_exist_ok=True)
    status, stdout, stderr = run_cli("geometry", *command.split())
    assert (status, stdout) == (2, "")
    assert not (tmp_path / "new").exists()
    assert message in stderr.splitlines()[-1]


def test_missing_transformers_error_names_the_extra(
    inputs_directory, fit_result, run_cli, monkeypatch
):
    monkeypatch.setitem(sys.modules, "transformers", None)
    _, _, stderr = run_cli("geometry", "score", fit_result.probe, inputs_directory / "treebank")
    assert "needs the extra `geometry`" in stderr
