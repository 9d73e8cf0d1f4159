"""python -m benchmarks [NAME...] --treebanks DIR --repositories DIR

Each benchmark is a function of the parsed arguments and an empty scratch directory.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    calibration,
    clone_quality,
    clone_speed,
    compare_speed,
    deduplication,
    detection_power,
    encoders,
    explanations,
    inputs,
    large,
    quality,
    scale,
    source_halves,
    speed,
    typology,
)

BENCHMARKS = {
    "treebanks": speed.measure_treebank_embedding,
    "stdlib": speed.measure_stdlib_indexing,
    "ted": speed.measure_edit_distance,
    "recall": quality.measure_recall,
    "model": quality.evaluate_models,
    "encoder": encoders.measure_encoder,
    "step": encoders.measure_training_step,
    "inputs": inputs.measure_input_types,
    "ray-cost": large.measure_ray_overhead,
    "through-ray": large.measure_ray_throughput,
    "million": large.measure_million_trees,
    "ten-million": large.measure_ten_million_trees,
    "real-million": large.measure_million_functions,
    "submitted": scale.measure_submitted_job,
    "profiles": scale.measure_index_profiles,
    "bigclonebench": clone_quality.measure_bigclonebench_recall,
    "planted": clone_quality.measure_planted_recall,
    "precision": clone_quality.measure_precision,
    "exact": clone_quality.measure_recall_against_exact,
    "clones": clone_speed.measure_cold_and_incremental_runs,
    "tenfold": clone_speed.measure_tenfold_scaling,
    "dedup-precision": deduplication.measure_precision,
    "dedup-renamed": deduplication.measure_renamed_recall,
    "leakage-functions": deduplication.measure_function_leakage,
    "leakage-sentences": deduplication.measure_sentence_leakage,
    "sinkhorn": compare_speed.measure_sinkhorn,
    "compare": compare_speed.measure_compare_command,
    "sample-all": compare_speed.measure_sample_all,
    "many-sets": compare_speed.measure_resume_latency,
    "typology": typology.measure_typology,
    "power": detection_power.measure_detection_power,
    "halves": source_halves.measure_source_halves,
    "neighbours": compare_speed.measure_family_accuracy,
    "null": calibration.measure_false_positive_rate,
    "intervals": calibration.measure_interval_coverage,
    "flips": calibration.measure_flip_detection,
    "construction-null": explanations.measure_construction_false_alarms,
    "overlap": explanations.measure_planted_overlap,
    "diversity-intervals": explanations.measure_diversity_coverage,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    add_argument = parser.add_argument
    add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(BENCHMARKS)}")
    add_argument("--treebanks", type=Path, help="directory with UD_*/*.conllu.gz")
    add_argument("--repositories", type=Path, help="held-out repositories, as OWNER/NAME")
    add_argument("--bigclonebench", type=Path, help="directory with methods.jsonl.gz, pairs.tsv.gz")
    add_argument("--code", type=Path, help="repositories of training/corpus.toml, as OWNER/NAME")
    add_argument("--poj", type=Path, help="directory with POJ-104 as programs.jsonl.gz")
    add_argument("--brackets", type=Path, help="directory with one bracketed file per text")
    add_argument("--model", dest="models", action="append", help="for the benchmark `model`")
    add_argument("--large", type=Path, help="directory with a million distinct functions")
    arguments = parser.parse_args()
    for name in arguments.names or BENCHMARKS:
        if name not in BENCHMARKS:
            parser.error(f"unknown benchmark: {name}")
        print(f"\n== {name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch_directory:
            BENCHMARKS[name](arguments, Path(scratch_directory))


if __name__ == "__main__":
    main()
