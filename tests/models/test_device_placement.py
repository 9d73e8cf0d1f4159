"""Device placement, tested on PyTorch's `meta` device, which rejects CPU tensors as a GPU does."""

import pytest
import torch

import treeembed
from tests.samples import generate_treebank
from treeembed.config.specs import PaperSettings
from treeembed.models.batching import pack_batch
from treeembed.models.config import Model
from treeembed.models.encoder import create_encoder
from treeembed.models.inputs import compute_node_inputs
from treeembed.training.paper_recipe import PaperRecipe
from treeembed.training.search_recipe import GROUP_SIZE, compute_ranking_loss

META = torch.device("meta")


@pytest.fixture(scope="module")
def forest():
    return treeembed.read(generate_treebank(GROUP_SIZE)).forest


@pytest.mark.parametrize("model_name", ["search", "paper"])
def test_encoder_and_loss_use_only_their_device(forest, model_name):
    architecture = Model.load(model_name).config.architecture
    batch = pack_batch(
        compute_node_inputs(forest, architecture), range(len(forest)), architecture, META
    )
    vectors = create_encoder(architecture).to(META).eval()(batch)
    assert (vectors.device, vectors.shape) == (META, (len(forest), architecture.dimension))
    edit_distances = torch.zeros(1, GROUP_SIZE, GROUP_SIZE, device=META)
    assert compute_ranking_loss(vectors, edit_distances).device == META


def test_paper_training_step_uses_only_its_device(forest):
    architecture = Model.load("paper").config.architecture
    recipe = PaperRecipe(architecture, PaperSettings(), [forest, forest]).to(META)
    assert recipe(next(recipe.iter_steps(range(1), 0, 0, 1))).device == META
