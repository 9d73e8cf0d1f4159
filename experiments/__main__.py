"""python -m experiments [NAME...] --treebanks DIR --bigclonebench DIR --out DIR"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from experiments import corpora, reports, result_files, texts
from experiments.plan import PLAN
from experiments.settings import SIZES, Settings


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m experiments")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(PLAN)}")
    parser.add_argument(
        "--treebanks", type=Path, required=True, help="directory with UD_*/*.conllu[.gz]"
    )
    parser.add_argument("--bigclonebench", type=Path, help="directory with methods.jsonl.gz")
    parser.add_argument(
        "--czech", type=Path, help="directory with Czech-PUD as *gold* and *udpipe*"
    )
    parser.add_argument("--spacy", metavar="MODEL", help="name or path of spaCy's English model")
    parser.add_argument(
        "--out", type=Path, required=True, help="output directory; a rerun resumes from it"
    )
    parser.add_argument("--size", choices=SIZES, default="full")
    parser.add_argument(
        "--trials", type=int, help="default: 10, or 1 for quick; 0 only writes the reports"
    )
    parser.add_argument(
        "--jobs", type=int, default=1, help="number of processes, which share the cores"
    )
    parser.add_argument(
        "--skip", action="append", default=[], metavar="NAME", help="method, model or value to skip"
    )
    arguments = parser.parse_args()
    arguments.names = arguments.names or list(PLAN)
    if unknown_names := set(arguments.names) - set(PLAN):
        parser.error(f"unknown experiment: {min(unknown_names)}")
    if "figure6" in arguments.names and not arguments.bigclonebench:
        parser.error("figure6 requires --bigclonebench")
    return arguments


def run_jobs(settings, jobs, process_count):
    """Run each (unit, trial) in `jobs` that has no saved result."""
    # Timings run first and sequentially, so that other jobs do not distort them.
    for unit, trial in jobs:
        if process_count == 1 or unit.is_timing:
            result_files.run_job(settings, (unit, trial))
    if process_count > 1:
        os.environ["OMP_NUM_THREADS"] = str(max(1, os.cpu_count() // process_count))
        with ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(partial(result_files.run_job, settings), jobs))


def main():
    arguments = parse_arguments()
    skipped_names = set(arguments.skip)
    if not arguments.spacy:
        skipped_names.add("spaCy")
    if not arguments.czech:
        skipped_names.add(corpora.CZECH_SYSTEM)
    settings = Settings(
        size=SIZES[arguments.size],
        treebank_directory=arguments.treebanks,
        bigclonebench_directory=arguments.bigclonebench,
        output_directory=arguments.out,
        czech_directory=arguments.czech,
        spacy_model=arguments.spacy,
        language_models=tuple(name for name in texts.LANGUAGE_MODELS if name not in skipped_names),
    )
    result_files.initialize_output_directory(settings)

    units = dict.fromkeys(unit for name in arguments.names for unit in PLAN[name])
    trial_count = settings.size.trials if arguments.trials is None else arguments.trials
    jobs = [
        (unit, trial)
        for trial in range(trial_count)
        for unit in units
        if skipped_names.isdisjoint(unit.arguments)
    ]
    run_jobs(settings, jobs, arguments.jobs)

    for name in arguments.names:
        results = {unit: result_files.load_results(settings, unit) for unit in PLAN[name]}
        markdown = reports.render_report(name, results, settings.output_directory)
        (settings.output_directory / f"{name}.md").write_text(markdown)
        print(f"\n== {name}\n{markdown}")


if __name__ == "__main__":
    main()
