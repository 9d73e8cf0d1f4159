import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

from tests.samples import assert_close, generate_python_module, generate_treebank, parse_content
from treeembed import Forest, TreeembedError
from treeembed.models.config import MODEL_FILES, Architecture, Model, ModelConfig
from treeembed.models.cpu_embedder import CpuEmbedder
from treeembed.models.embedder import load_embedder
from treeembed.models.encoder import create_encoder
from treeembed.models.torch_embedder import TorchEmbedder, load_encoder

LOCAL_COMMANDS_SCRIPT = """
import sys
from treeembed.cli.main import main
project, store = sys.argv[1:]
query = "def f(a):\\n    return [a + 1, a - 2]\\n"
open(f"{store}.py", "w").write(query)
for arguments in (
    ["embed", project, "--out", store],
    ["index", project, "--out", store],
    ["search", store, f"{store}.py", "-k", "1", "--candidates", "2"],
    ["clones", store],
    ["clones", project, "--min-overlap", "0"],
):
    assert main(arguments) == 0
sys.exit(sorted({"torch", "ray"} & sys.modules.keys()) or 0)
"""


def create_random_model(dtype=torch.float16, **overrides):
    config = ModelConfig(name="random", architecture=Architecture(layers=0, **overrides))
    generator = torch.Generator().manual_seed(0)
    weights = {
        name: (torch.randn(value.shape, generator=generator) / 10).to(dtype)
        for name, value in create_encoder(config.architecture).state_dict().items()
    }
    files = config.model_dump_json().encode(), safetensors.torch.save(weights)
    return Model.from_files(dict(zip(MODEL_FILES, files, strict=True)))


@pytest.fixture(scope="module")
def forest():
    long_function = "def f():\n" + "    a = b + call(1)\n" * 600
    return Forest.concat(
        [
            parse_content(generate_treebank(1100), "a.conllu").forest,
            parse_content(generate_python_module(50) + long_function, "a.py").forest,
            Forest.from_parents([[-1], [1, -1]]),
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [None, {"width": 20, "segments": 3, "buckets": 7}])
def test_cpu_embedder_matches_pytorch(forest, overrides):
    model = create_random_model(**overrides) if overrides else Model.load("search")
    actual = CpuEmbedder(model).embed_forest(forest)
    expected = TorchEmbedder(load_encoder(model)).embed_forest(forest)
    assert actual.dtype == np.float32
    errors = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.max() < 0.004


def test_cpu_embedder_is_independent_of_the_batch(forest):
    embedder = CpuEmbedder(Model.load("search"))
    indices = [1150, 3, 1152]
    assert_close(
        embedder.embed_forest(forest.take(indices)), embedder.embed_forest(forest)[indices]
    )
    assert embedder.embed_forest(forest.take([])).shape == (0, 128)


def test_bfloat16_weights_are_loaded_with_pytorch():
    assert isinstance(load_embedder(create_random_model(torch.bfloat16, width=8)), TorchEmbedder)


def test_cpu_embedder_rejects_weights_of_another_architecture():
    files = create_random_model(width=8).files | {
        "model.json": Model.load("search").files["model.json"]
    }
    with pytest.raises(TreeembedError, match="does not match its architecture"):
        CpuEmbedder(Model.from_files(files))


@pytest.mark.slow
def test_local_commands_import_neither_pytorch_nor_ray(project, out):
    command = [sys.executable, "-c", LOCAL_COMMANDS_SCRIPT, project, out]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
