"""Lists functions with the `ast` module of the interpreter that runs this script."""

import ast
import json
import sys
from pathlib import Path


def list_functions(path):
    try:
        module = ast.parse(Path(path).read_bytes())
    except (SyntaxError, ValueError):
        return None
    return [
        [node.lineno, node.lineno, node.end_lineno, not isinstance(node, ast.Lambda)]
        for node in ast.walk(module)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    ]


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(list_functions(line.rstrip("\n"))))
