from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

import treeembed
from tests.samples import compute_zss_distance, convert_to_lists, generate_treebank, parse_content
from treeembed import TreeembedError
from treeembed.common.progress import Progress
from treeembed.config.specs import TrainSpec
from treeembed.loading.sampling import is_held_out
from treeembed.models.config import Architecture, Model, ModelConfig
from treeembed.models.encoder import create_encoder
from treeembed.models.torch_embedder import TorchEmbedder, load_encoder
from treeembed.training import search_recipe
from treeembed.training.corpus import read_corpus
from treeembed.training.train import _write_or_verify_plan
from treeembed.training.trainer import Trainer

SMALL_ARCHITECTURE = Architecture(buckets=64, width=32, feedforward=32, hidden=32, dimension=16)
CORPUS = [parse_content(generate_treebank(200), "a.conllu").forest]


def create_trainer(total_steps, group_count=2):
    torch.manual_seed(0)
    recipe = search_recipe.SearchRecipe(
        create_encoder(SMALL_ARCHITECTURE), CORPUS, [1.0], group_count
    )
    return Trainer(recipe, total_steps, 0)


def test_mine_steps_uses_exact_edit_distances_as_targets():
    embedder = TorchEmbedder(create_trainer(1).recipe.encoder)
    rng = np.random.default_rng(0)
    (step,) = search_recipe.mine_steps(CORPUS, [1.0], embedder, 1, 2, rng)
    trees = convert_to_lists(step.trees)[search_recipe.GROUP_SIZE :]
    assert step.edits[1, 3].tolist() == [compute_zss_distance(trees[3], other) for other in trees]


@pytest.mark.slow
def test_trainer_reduces_loss():
    trainer = create_trainer(200, 4)
    losses = []
    for step_count in (5, 150, 20):
        trainer.run_round(step_count)
        losses.append(trainer.loss)
    assert losses[-1] < losses[0] / 2


def test_resumed_search_training_matches_uninterrupted_training(tmp_path):
    uninterrupted, resumed = create_trainer(10), create_trainer(10)
    uninterrupted.run_round(5)
    uninterrupted.save_checkpoint(tmp_path)
    resumed.load_checkpoint(tmp_path)
    for trainer in (uninterrupted, resumed):
        trainer.run_round(5)
    assert resumed.completed_steps == 10
    torch.testing.assert_close(
        resumed.recipe.encoder.state_dict(), uninterrupted.recipe.encoder.state_dict()
    )


def test_fine_tuning_starts_from_initial_model_and_excludes_held_out_trees(tmp_path):
    (tmp_path / "a.conllu").write_text(generate_treebank(500))
    spec = TrainSpec.validate_options(inputs=tmp_path / "a.conllu", out="out", init="search")
    model = Model.load("search")
    corpus = replace(read_corpus(spec, Progress(False)), initial_model=model)
    initial_encoder = corpus.build_recipe(spec, model.config.architecture).encoder
    torch.testing.assert_close(initial_encoder.state_dict(), load_encoder(model).state_dict())

    digests = set(parse_content(generate_treebank(500), "a.conllu").forest.compute_digests())
    rows = pa.table({"digest": pa.array(digests, pa.binary(16))})
    held_out = set(rows.filter(is_held_out(rows))["digest"].to_pylist())
    assert 25 < len(held_out) < 75
    assert set(corpus.forests[0].compute_digests()) == digests - held_out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": "paper"}, "a model of the search recipe"),
        ({"init": "search", "recipe": "paper"}, "`init` does not apply"),
        ({"init": "nowhere"}, 'no model "nowhere"'),
    ],
)
def test_train_rejects_invalid_init_before_reading_inputs(tmp_path, options, message):
    with pytest.raises(TreeembedError, match=message):
        treeembed.train("unread", tmp_path / "out", **options)


@pytest.mark.parametrize(
    ("changes", "architecture", "message"),
    [
        ({"seed": 1}, SMALL_ARCHITECTURE, "`seed` is 1, but the checkpoint has 0"),
        ({"digest": "b"}, SMALL_ARCHITECTURE, "the input trees differ"),
        ({}, Architecture(), "the architecture differs"),
    ],
)
def test_resume_rejects_changed_plan(tmp_path, changes, architecture, message):
    def write_plan(architecture, **changes):
        training = {"seed": 0, "digest": "a", "sources": {}} | changes
        config = ModelConfig(name="model", architecture=architecture, training=training)
        _write_or_verify_plan(tmp_path, config)

    write_plan(SMALL_ARCHITECTURE)
    write_plan(SMALL_ARCHITECTURE, sources={"renamed": {}})
    with pytest.raises(TreeembedError, match=f"cannot resume training in .*: {message}"):
        write_plan(architecture, **changes)
