"""Share of code that lies in some tree: python benchmarks/line_coverage.py DIRECTORY...

Counts the indented lines that are neither blank nor only a comment, by directory and language.
It calls only `treeembed.read`, so `PYTHONPATH` can select any version of treeembed.
"""

import argparse
import logging
import re
from collections import Counter, defaultdict
from pathlib import Path

import treeembed

SLASH_COMMENT = r"//|/\*|\*(?:\s|/|$)"
# The suffixes of each language, and the start of a comment-only line.
LANGUAGES = {
    "bash": (".sh .bash", "#"),
    "c": (".c", SLASH_COMMENT),
    "cpp": (".cc .cpp .cxx .hpp", SLASH_COMMENT),
    "csharp": (".cs", SLASH_COMMENT),
    "go": (".go", SLASH_COMMENT),
    "java": (".java", SLASH_COMMENT),
    "javascript": (".js .jsx .mjs .cjs", SLASH_COMMENT),
    "kotlin": (".kt .kts", SLASH_COMMENT),
    "lua": (".lua", "--"),
    "php": (".php", rf"{SLASH_COMMENT}|#(?!\[)"),
    "python": (".py", "#"),
    "ruby": (".rb .rake", "#"),
    "rust": (".rs", SLASH_COMMENT),
    "scala": (".scala", SLASH_COMMENT),
    "swift": (".swift", SLASH_COMMENT),
    "typescript": (".ts .tsx", SLASH_COMMENT),
}
LANGUAGES_BY_SUFFIX = {
    suffix: name for name, (suffixes, _) in LANGUAGES.items() for suffix in suffixes.split()
}
VENDORED_DIRECTORIES = {"vendor", "node_modules", "third_party", ".git"}


def find_code_lines(content, language):
    """Return the indented code lines of `content` by line number."""
    code_line = re.compile(rf"[ \t]++(?!{LANGUAGES[language][1]})\S")
    lines = (line.decode(errors="replace") for line in content.splitlines())
    return {number: line for number, line in enumerate(lines, 1) if code_line.match(line)}


def read_trees(path):
    """Return the trees of a file. An unsupported or unreadable file has none."""
    try:
        return treeembed.read(path).trees
    except treeembed.TreeembedError:
        return []


def measure_directory(directory, prints_uncovered):
    totals_by_language = defaultdict(Counter)
    for path in sorted(directory.rglob("*.*")):
        language = LANGUAGES_BY_SUFFIX.get(path.suffix)
        is_vendored = VENDORED_DIRECTORIES.intersection(path.relative_to(directory).parts)
        if language is None or is_vendored or not path.is_file():
            continue
        trees = read_trees(path)
        code_lines = find_code_lines(path.read_bytes(), language)
        uncovered = set(code_lines).difference(
            *(range(tree.start_line, tree.end_line + 1) for tree in trees)
        )
        totals_by_language[language].update(
            lines=len(code_lines),
            covered=len(code_lines) - len(uncovered),
            trees=len(trees),
        )
        if prints_uncovered:
            for number in sorted(uncovered):
                print(f"{path}:{number}:{code_lines[number]}")
    return totals_by_language


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--uncovered", action="store_true", help="print the lines in no tree")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print(f"{'directory':28} {'language':10} {'lines':>8} {'in trees':>8} {'trees':>7}")
    for directory in arguments.directories:
        for language, totals in sorted(measure_directory(directory, arguments.uncovered).items()):
            if totals["lines"]:
                print(
                    f"{directory.name:28} {language:10} {totals['lines']:8} "
                    f"{totals['covered'] / totals['lines']:8.3f} {totals['trees']:7}"
                )


if __name__ == "__main__":
    main()
