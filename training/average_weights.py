"""Average a fine-tuned model with its start: python training/average_weights.py MODEL INIT OUT

The mean of the two keeps the recall that INIT has, and most of what MODEL gained on new data.
"""

import sys
from pathlib import Path

import numpy as np
import safetensors.numpy

from treeembed.models.config import CONFIG_FILE, WEIGHTS_FILE, Model

if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    model, initial_model = map(Model.load, sys.argv[1:3])
    weights, initial_weights = (
        safetensors.numpy.load(source.files[WEIGHTS_FILE]) for source in (model, initial_model)
    )
    means = {
        name: ((value.astype(np.float32) + initial_weights[name]) / 2).astype(np.float16)
        for name, value in weights.items()
    }
    output_directory = Path(sys.argv[3])
    output_directory.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(means, output_directory / WEIGHTS_FILE)
    model.config.training["averaged_with"] = initial_model.hash
    (output_directory / CONFIG_FILE).write_text(f"{model.config.model_dump_json(indent=1)}\n")
