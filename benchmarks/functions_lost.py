"""Lost and phantom functions: python -m benchmarks.functions_lost DIRECTORY... [--verbose]

Compares the functions that treeembed reads with those of each language's own parser. A tree matches
a function if it starts in the function's header and ends on its last line. A function without a
tree is lost, and a tree without a function is a phantom, so a wrong extent counts as both.

Each script in reference_parsers/ reads paths on standard input and prints one JSON line per file:
null if the file is invalid, or else [first line, last header line, last line, is required] for each
function. Lambdas, blocks and initializers that are trees only in some contexts are not required.

Requires python3 (the newer the better), node with `typescript` and `flow-parser` on NODE_PATH,
java, go, ruby, cargo, php with PHP-Parser 4, and Universal Ctags, for the languages that occur.
Ctags, the reference for C and C++, is a heuristic parser and makes errors of its own.
"""

import argparse
import io
import json
import os
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from treeembed.readers import formats
from treeembed.readers.chunks import ParseResult, ReadOptions
from treeembed.readers.languages import LANGUAGES_BY_SUFFIX

SCRIPT_DIRECTORY = Path(__file__).parent / "reference_parsers"
REFERENCE_COMMANDS = {
    "python": ["python3", "functions.py"],
    "javascript": ["node", "functions.js"],
    "typescript": ["node", "functions.js"],
    "java": ["java", "Functions.java"],
    "go": ["go", "run", "functions.go"],
    "ruby": ["ruby", "functions.rb"],
    "rust": ["cargo", "run", "--quiet", "--manifest-path", "rust/Cargo.toml"],
    "php": ["php", "-d", "error_reporting=1", "-d", "memory_limit=-1", "functions.php"],
}
CTAGS_COMMAND = ["ctags", "--language-force=C++", "--kinds-C++=f", "--if0=yes", "--sort=no",
                 "--extras=-{anonymous}", "-x", "--_xformat=%n %e %F", "-L", "-"]  # fmt: skip
# Ctags reports the line of the name, which may follow a template header and a return type.
CTAGS_PREFIX_LINES = 4
EXCLUDED_DIRECTORIES = {".git", "node_modules", "vendor", "third_party"}


def run_command(command, paths):
    target_directory = Path(tempfile.gettempdir(), "functions-lost-cargo")
    return subprocess.run(
        command,
        input="".join(f"{path}\n" for path in paths),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        cwd=SCRIPT_DIRECTORY,
        env={"CARGO_TARGET_DIR": str(target_directory), **os.environ},
    ).stdout.splitlines()


def list_reference_functions(language, paths):
    """Return the functions of each of `paths`, or None for a file that is invalid."""
    if language in REFERENCE_COMMANDS:
        return [json.loads(line) for line in run_command(REFERENCE_COMMANDS[language], paths)]
    functions = defaultdict(list)
    for tag in run_command(CTAGS_COMMAND, paths):
        line, end_line, path = tag.split(" ", 2)
        if end_line:
            functions[path].append([int(line) - CTAGS_PREFIX_LINES, int(line), int(end_line), True])
    return [functions[str(path)] for path in paths]


def parse_file(content, name):
    """Return the trees of a file, or None if it is skipped as minified."""
    options = ReadOptions()
    chunks = list(formats.split_into_chunks(io.BytesIO(content), name, options, is_named=True))
    if any(chunk.skipped for chunk in chunks):
        return None
    return ParseResult.concat([formats.parse_chunk(chunk, name, options) for chunk in chunks])


def get_last_lines(tree):
    """Return the lines on which the code of `tree` may end. A Python tree includes comments."""
    line_count = 0
    for line in reversed(tree.text.split("\n")):
        line_count += 1
        if tree.language != "python" or line.strip()[:1] not in ("#", ""):
            break
    return range(tree.end_line - line_count + 1, tree.end_line + 1)


def match_functions(functions, trees):
    """Return the required `functions` that match no tree, and the `trees` that match none."""
    trees_by_last_line = defaultdict(list)
    for index, tree in enumerate(trees):
        for line in get_last_lines(tree):
            trees_by_last_line[line].append(index)
    unmatched_trees = dict(enumerate(trees))
    lost = []
    for first_line, header_line, last_line, is_required in sorted(
        functions, key=lambda function: (not function[3], function[1])
    ):
        for index in trees_by_last_line[last_line]:
            if index in unmatched_trees and first_line <= trees[index].start_line <= header_line:
                del unmatched_trees[index]
                break
        else:
            if is_required:
                lost.append((first_line, last_line))
    return lost, list(unmatched_trees.values())


def compare_files(paths, references, is_verbose):
    totals = Counter()
    for path, functions in zip(paths, references, strict=True):
        content = path.read_bytes()
        start_time = time.process_time()
        result = None if functions is None else parse_file(content, path.name)
        totals["cpu_seconds"] += time.process_time() - start_time
        if result is None:
            totals["skipped"] += 1
            continue
        lost, phantoms = match_functions(functions, result.tree_metadata)
        totals.update(
            files=1,
            functions=sum(function[3] for function in functions),
            lost=len(lost),
            phantoms=len(phantoms),
            marked=sum(getattr(tree, "has_syntax_error", False) for tree in result.tree_metadata),
            rejects=len(result.rejects),
        )
        if is_verbose:
            for first_line, last_line in lost:
                print(f"  lost {path}:{first_line}-{last_line}")
            for tree in phantoms:
                print(f"  phantom {path}:{tree.start_line}-{tree.end_line} {tree.name}")
            for line, cause in result.rejects:
                print(f"  reject {path}:{line} {cause}")
    return totals


def list_source_files(directory):
    paths_by_language = defaultdict(list)
    for path in sorted(directory.resolve().rglob("*.*")):
        language = LANGUAGES_BY_SUFFIX.get(path.suffix)
        has_reference = language and language.name in (*REFERENCE_COMMANDS, "c", "cpp")
        if has_reference and path.is_file() and EXCLUDED_DIRECTORIES.isdisjoint(path.parts):
            paths_by_language[language.name].append(path)
    return paths_by_language


def format_totals(label, totals):
    return (
        f"{label:32} {totals['lost']} of {totals['functions']} functions lost "
        f"({totals['lost'] / max(totals['functions'], 1):.3%}), {totals['phantoms']} phantoms, "
        f"{totals['marked']} marked, {totals['rejects']} rejects; {totals['files']} files in "
        f"{totals['cpu_seconds']:.2f} CPU s, {totals['skipped']} invalid or minified"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--verbose", action="store_true", help="list each difference")
    parser.add_argument("--cache", type=Path, help="directory for the reference parsers' output")
    arguments = parser.parse_args()
    totals_by_language = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as temporary_directory:
        cache_directory = arguments.cache or Path(temporary_directory)
        cache_directory.mkdir(parents=True, exist_ok=True)
        for directory in arguments.directories:
            for language, paths in sorted(list_source_files(directory).items()):
                cache_path = cache_directory / f"{directory.resolve().name}.{language}.json"
                references = json.loads(cache_path.read_text()) if cache_path.exists() else {}
                if missing := [str(path) for path in paths if str(path) not in references]:
                    functions = list_reference_functions(language, missing)
                    references.update(zip(missing, functions, strict=True))
                    cache_path.write_text(json.dumps(references))
                file_functions = [references[str(path)] for path in paths]
                totals = compare_files(paths, file_functions, arguments.verbose)
                totals_by_language[language].update(totals)
                print(format_totals(f"{directory.name} {language}", totals), flush=True)
    for language, totals in sorted(totals_by_language.items()):
        print(format_totals(f"all {language}", totals))


if __name__ == "__main__":
    main()
