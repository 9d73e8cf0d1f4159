from dataclasses import replace

import numpy as np
import pytest
import torch

import treeembed
from tests.samples import (
    assert_close,
    generate_python_module,
    generate_treebank,
    parse_content,
    read_store_rows,
)
from treeembed import Forest, Learner, TreeembedError
from treeembed.config.specs import PaperSettings
from treeembed.models import shape_inputs
from treeembed.models.config import Model, build_paper_architecture
from treeembed.models.torch_embedder import TorchEmbedder, load_encoder
from treeembed.training.paper_recipe import PaperRecipe
from treeembed.training.trainer import Trainer
from treeembed.trees.random_trees import generate_random_trees

SMALL_MODEL_OPTIONS = {"width": 32, "heads": 2}


def generate_forest(family, count, seed=0):
    rng = np.random.default_rng(seed)
    return generate_random_trees(family, rng.integers(4, 10, count), rng)


def create_recipe(classes, **options):
    settings = PaperSettings(**SMALL_MODEL_OPTIONS, **options)
    torch.manual_seed(0)
    return PaperRecipe(build_paper_architecture(settings, len(classes)), settings, classes)


@pytest.mark.slow
def test_learner_generalizes_positions_parents_and_classes():
    training, validation = (
        {family: generate_forest(family, 300, seed) for family in ("uniform", "star")}
        for seed in (0, 1)
    )
    untrained, trained = (
        Learner(training, steps=steps, width=64).scores(validation) for steps in (1, 500)
    )
    assert untrained.position < 0.3 and untrained.parent < 0.6
    assert min(trained.position, trained.parent) > 0.6 and trained.tree_class > 0.9
    assert (trained.rule_position, trained.rule_parent) == (1, 1)


@pytest.mark.parametrize("features", ["both", "linear", "tables"])
def test_shape_inputs_do_not_leak_masked_position_or_parent(features):
    """Two trees that differ only in node positions have identical inputs when masked."""
    crossing, projective = (
        Forest.from_parents([heads]) for heads in ([-1, 0, 0, 1], [-1, 0, 1, 0])
    )
    assert crossing.parents.tolist() == projective.parents.tolist()
    architecture = build_paper_architecture(PaperSettings(features=features), 1)
    for is_masked in (True, False):
        mask = np.full((4, 2), is_masked)
        first, second = (
            shape_inputs.compute_shape_inputs(tree, architecture, mask)
            for tree in (crossing, projective)
        )
        assert all(map(np.array_equal, first, second)) == is_masked
    mask = np.ones((4, 2), bool)
    _, tokens, numeric_features = shape_inputs.compute_shape_inputs(projective, architecture, mask)
    assert not numeric_features[:, shape_inputs.PREDICTED_COLUMNS].any()
    assert features == "linear" or len(np.unique(tokens[1:, 2:4])) == 2


@pytest.mark.parametrize(
    ("order", "expected"),
    [("depth-first", [2, 1, 0, 3]), ("breadth-first", [2, 1, 3, 0]), ("text", [0, 1, 2, 3])],
)
def test_row_layout_puts_nodes_in_requested_order_after_tree_vector(order, expected):
    forest = Forest.from_parents([[1, 2, -1, 2]])
    offsets, rows = shape_inputs.compute_row_layout(
        forest, build_paper_architecture(PaperSettings(order=order), 1)
    )
    assert (offsets.tolist(), sorted(rows)) == ([0, 5], [1, 2, 3, 4])
    assert forest.positions[np.argsort(rows)].tolist() == expected


@pytest.mark.parametrize("pooling", ["summing-vector", "tree-vector", "mean"])
def test_paper_encoder_is_batch_invariant_for_any_tree_size(pooling):
    recipe = create_recipe([generate_forest("uniform", 50)], pooling=pooling, order="random")
    rng = np.random.default_rng(0)
    Trainer(recipe, 10, 0).run_round(10)
    forest = generate_random_trees("uniform", [1, 5, 63, 64, 200, 255, 256, 700], rng)
    batched = TorchEmbedder(recipe.encoder).embed_forest(forest)
    assert np.allclose(
        batched, TorchEmbedder(recipe.encoder, token_budget=1).embed_forest(forest), atol=1e-4
    )
    assert np.allclose(batched, recipe.embed_forest(forest), atol=1e-4)
    assert len(np.unique(batched, axis=0)) == len(forest)


def test_paper_recipe_balances_classes_and_splits_batch_across_workers():
    recipe = create_recipe(
        [generate_forest("star", 3), generate_forest("linear", 500)], batch_size=8
    )
    (full_step,), *worker_steps = (
        list(recipe.iter_steps(range(5, 6), 0, rank, worker_count))
        for rank, worker_count in ((0, 1), (0, 2), (1, 2))
    )
    assert full_step.class_indices.tolist() == [0] * 4 + [1] * 4
    actual_sizes = [size for (step,) in worker_steps for size in step.tree_sizes.tolist()]
    assert sorted(actual_sizes) == sorted(full_step.tree_sizes.tolist())


def test_resumed_paper_training_matches_uninterrupted_training(tmp_path):
    classes = [generate_forest("star", 20), generate_forest("uniform", 20)]
    uninterrupted, resumed = (
        Trainer(create_recipe(classes, mask_rate=0.5), 6, 0) for _ in range(2)
    )
    uninterrupted.run_round(3)
    uninterrupted.save_checkpoint(tmp_path)
    resumed.load_checkpoint(tmp_path)
    for trainer in (uninterrupted, resumed):
        trainer.run_round(3)
    torch.testing.assert_close(resumed.recipe.state_dict(), uninterrupted.recipe.state_dict())


def test_paper_model_ignores_labels_and_accepts_trees_larger_than_its_window():
    forest = parse_content(
        generate_python_module(20) + "def big():\n" + "    a = b + 1\n" * 3000, "a.py"
    ).forest
    vectors = treeembed.encode(forest, model="paper")
    relabeled = replace(forest, labels=np.zeros_like(forest.labels))
    assert_close(TorchEmbedder(load_encoder(Model.load("paper"))).embed_forest(relabeled), vectors)
    assert vectors.shape == (21, 256) and np.isfinite(vectors).all()
    assert len(np.unique(vectors, axis=0)) == len(set(forest.to_shapes().compute_digests()))


def test_learner_reuses_cached_weights_and_saves_usable_model(tmp_path, out, monkeypatch):
    (tmp_path / "a.conllu").write_text(generate_treebank(100))
    forest = treeembed.read(tmp_path / "a.conllu").forest
    options = {"steps": 5, "width": 32, "order": "text", "cache": tmp_path / "cache"}
    expected = Learner({"a": forest}, **options).encode(forest)
    monkeypatch.setattr("treeembed.training.learner.Trainer", None)
    model = Learner({"a": forest}, **options).save(tmp_path / "model")
    treeembed.index(tmp_path / "a.conllu", out, model=model)
    assert_close(np.stack(read_store_rows(out).sort_values("start_line").embedding), expected)


def test_train_rejects_options_of_other_recipe(tmp_path):
    with pytest.raises(TreeembedError, match='`order` does not apply to `recipe="search"`'):
        treeembed.train(tmp_path, tmp_path / "out", order="text")
    with pytest.raises(TreeembedError, match='`groups` does not apply to `recipe="paper"`'):
        treeembed.train(tmp_path, tmp_path / "out", recipe="paper", groups=2)


def test_learner_rejects_invalid_options_and_empty_validation_set():
    classes = {"star": generate_forest("star", 5)}
    for options in ({"steps": 0}, {"seed": -1}, {"pooling": "max"}):
        with pytest.raises(TreeembedError, match=next(iter(options))):
            Learner(classes, **options)
    with pytest.raises(TreeembedError, match="no tree of fewer than 256 nodes"):
        Learner(classes, steps=1, **SMALL_MODEL_OPTIONS).scores({})
