"""The API's typed options and signatures agree with the specs."""

import ast
import inspect
import re
import typing
from pathlib import Path

import pytest
from pydantic import TypeAdapter

import treeembed
from treeembed.api import options
from treeembed.config import specs

# The keywords of each spec that are explicit parameters, or apply to the command line only.
TYPED_OPTIONS = [
    (options.ReadOptions, specs.ReadSpec, {"inputs"}),
    (options.EmbedOptions, specs.EmbedSpec, {"inputs", "out"}),
    (options.IndexOptions, specs.IndexSpec, {"inputs", "out"}),
    (
        options.ClonesOptions,
        specs.ClonesSpec,
        {"inputs", "out", "pairs", "dedup", "gpus", "fail_on_new"},
    ),
    (options.CompareOptions, specs.CompareSpec, {"inputs", "explain", "diversity"}),
    (options.TrainOptions, specs.TrainSpec, {"inputs", "out", "engine"}),
    (options.EvaluateOptions, specs.EvaluateSpec, {"inputs"}),
]


def collect_leaf_types(annotation):
    """Return the literal values, numeric types and None in `annotation`, outside containers."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return set(arguments)
    if origin is typing.Annotated:
        return collect_leaf_types(arguments[0])
    if origin in (typing.Union, type(int | None)):
        return set().union(*map(collect_leaf_types, arguments))
    return {annotation} & {bool, int, float, type(None)}


@pytest.mark.parametrize(("typed_options", "spec", "other_keywords"), TYPED_OPTIONS)
def test_typed_options_have_the_keywords_and_types_of_their_spec(
    typed_options, spec, other_keywords
):
    hints = typing.get_type_hints(typed_options)
    hints.pop("progress", None)
    assert hints.keys() == spec.model_fields.keys() - other_keywords
    for keyword, hint in hints.items():
        annotation = spec.model_fields[keyword].annotation
        if keyword == "memory":
            assert TypeAdapter(annotation).validate_python(1) == 1
        else:
            expected = collect_leaf_types(annotation)
            # A store's sources keep their stored filters if these are omitted.
            if keyword in ("exclude", "include_vendored"):
                expected.discard(type(None))
            assert collect_leaf_types(hint) == expected, keyword


@pytest.mark.parametrize(
    ("function", "spec"),
    [
        (treeembed.Store.search, specs.SearchSpec),
        (treeembed.distance, specs.DistanceSpec),
        (treeembed.parsers, specs.ParsersSpec),
        (treeembed.generate, specs.GenerateSpec),
    ],
)
def test_signature_has_the_keywords_and_defaults_of_its_spec(function, spec):
    parameters = inspect.signature(function).parameters
    for keyword, field in spec.model_fields.items():
        expected = inspect.Parameter.empty if field.is_required() else field.default
        assert parameters[keyword].default == expected, keyword


def test_public_functions_document_every_parameter():
    functions = [
        value
        for module in (treeembed, treeembed.geometry)
        for value in (getattr(module, name) for name in module.__all__)
        if inspect.isfunction(value)
    ]
    undocumented = [
        f"{function.__name__}({name})"
        for function in [*functions, treeembed.Store.search, treeembed.Store.info]
        for name in inspect.signature(function).parameters.keys() - {"self"}
        if not re.search(rf"^ +\**{name}:", function.__doc__, re.MULTILINE)
    ]
    assert undocumented == []


@pytest.mark.slow
def test_errors_outside_the_command_line_name_no_flag():
    flag = re.compile(r"(?<![\w-])--[a-z]")
    package = Path(treeembed.__file__).parent
    violations = [
        f"{path.relative_to(package)}:{node.lineno}"
        for path in package.rglob("*.py")
        if path.parent.name != "cli"
        for statement in ast.walk(ast.parse(path.read_text()))
        if isinstance(statement, ast.Raise)
        for node in ast.walk(statement)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        # A whole command may be quoted, as in `treeembed index INPUT --out STORE`.
        if flag.search(re.sub(r"`(treeembed|git) [^`]*(`|$)", "", node.value))
    ]
    assert violations == []
