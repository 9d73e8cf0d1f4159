"""Error recovery of the parsers: python -m benchmarks.syntax_errors REPOSITORIES

Injects a syntax error into one function of each sampled file, and counts the other functions whose
trees change or disappear.
"""

import io
import random
import sys
from collections import Counter, defaultdict
from pathlib import Path

from treeembed.readers import formats
from treeembed.readers.chunks import ParseResult, ReadOptions
from treeembed.readers.languages import LANGUAGES_BY_SUFFIX

FILES_PER_LANGUAGE = 150


def parse_text(text, path):
    options = ReadOptions()
    chunks = formats.split_into_chunks(io.BytesIO(text.encode()), path, options, is_named=True)
    return ParseResult.concat([formats.parse_chunk(chunk, path, options) for chunk in chunks])


def inject_syntax_error(line, rng):
    bracket_indices = [index for index, character in enumerate(line) if character in "(){}[]"]
    if bracket_indices and rng.random() < 0.6:
        index = rng.choice(bracket_indices)
        return line[:index] + line[index + 1 :]
    stray_token = rng.choice(["(", "[", "{", ")", "}", "= =", '"'])
    return f"{line} {stray_token}"


def count_affected_functions(text, path, rng):
    """Inject an error, and return the count of functions outside it and of those it affected.

    Return None if `text` already has an error, or has fewer than four functions.
    """
    original = parse_text(text, path)
    if original.rejects or len(original.tree_metadata) < 4:
        return None
    target_function = rng.choice(original.tree_metadata)
    line_number = rng.randint(target_function.start_line, target_function.end_line)
    lines = text.split("\n")
    lines[line_number - 1] = inject_syntax_error(lines[line_number - 1], rng)
    modified = parse_text("\n".join(lines), path)
    start_lines = (function.start_line for function in modified.tree_metadata)
    parsed_functions = set(zip(start_lines, modified.forest.compute_digests(), strict=True))
    is_intact = [
        (function.start_line, digest) in parsed_functions
        for function, digest in zip(
            original.tree_metadata, original.forest.compute_digests(), strict=True
        )
        if not function.start_line <= line_number <= function.end_line
    ]
    return len(is_intact), is_intact.count(False)


def main(repositories_directory):
    rng = random.Random(0)
    paths_by_language = defaultdict(list)
    for path in sorted(Path(repositories_directory).rglob("*.*")):
        if path.suffix in LANGUAGES_BY_SUFFIX and path.is_file():
            paths_by_language[LANGUAGES_BY_SUFFIX[path.suffix].name].append(path)
    for language, paths in sorted(paths_by_language.items()):
        rng.shuffle(paths)
        totals = Counter()
        for path in paths:
            if totals["files"] >= FILES_PER_LANGUAGE:
                break
            if counts := count_affected_functions(path.read_text(errors="replace"), path.name, rng):
                function_count, affected_count = counts
                totals.update(
                    files=1,
                    affected_files=int(affected_count > 0),
                    functions=function_count,
                    affected_functions=affected_count,
                )
        print(
            f"{language:11} {totals['affected_files']} of {totals['files']} errors affected "
            f"another function; "
            f"{totals['affected_functions']} of {totals['functions']} other functions"
        )


if __name__ == "__main__":
    main(sys.argv[1])
