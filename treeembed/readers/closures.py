"""The context of a closure: the name that it is bound to, or the call that it is passed to."""

import re
from dataclasses import dataclass

from treeembed.readers.languages import split_words
from treeembed.readers.tree_view import TreeView

# Binding a closure with one of these makes it a function even inside another function.
_DECLARING_KINDS = frozenset(
    {"variable_declarator", "assignment_expression", "assignment", "pair"}
    | {"field_definition", "public_field_definition"}
)
_BINDING_KINDS = _DECLARING_KINDS | split_words(
    "array_element_initializer assignment_pattern assignment_statement "
    "augmented_assignment_expression const_item enum_constant field field_declaration "
    "field_initializer given_definition init_declarator jsx_attribute keyed_element "
    "object_assignment_pattern operator_assignment property_declaration required_parameter "
    "short_var_declaration static_item val_definition var_definition var_spec"
)
# The children of a binding that may precede its name.
_PREFIX_KINDS = re.compile(
    r"modifier|decorator|annotation|attribute|specifier|type|value_binding_pattern"
)
_ARGUMENT_LIST_KINDS = frozenset({"arguments", "argument_list", "value_arguments"})
_ARGUMENT_KINDS = frozenset({"argument", "value_argument"})
_CALL_KINDS = split_words(
    "call call_expression call_suffix constructor_invocation function_call "
    "function_call_expression infix_expression invocation_expression member_call_expression "
    "method_invocation new_expression nullsafe_member_call_expression object_creation_expression "
    "scoped_call_expression"
)
# These nodes can be between a closure and its call or binding.
_WRAPPER_KINDS = (_ARGUMENT_LIST_KINDS | _ARGUMENT_KINDS) | split_words(
    "annotated_lambda as_expression await_expression cast_expression colon_argument "
    "expression_list jsx_expression lambda literal_element parenthesized_expression "
    "property_delegate satisfies_expression"
)
_LIST_KINDS = frozenset({"expression_list", "variable_list"})
_MAX_WRAPPER_DEPTH = 10
_MAX_LIST_LENGTH = 16

_TEST_CALLEES = split_words(
    "it fit xit its specify example scenario test xtest should then Then It Specify Run testCase "
    "property bench task factory"
)
_UNTITLED_TEST_CALLEES = frozenset({"it", "specify"})
# Other infix operators, such as ScalaTest's `"a stack" should {`, group tests.
_INFIX_TEST_OPERATORS = frozenset({"in", "ignore", ">>"})
_CLOSURE_CONSTRUCTORS = frozenset({"lambda", "proc", "lazy", "memo", "forwardRef"})
_DEFINING_CALLEES = frozenset({"define_method", "define_singleton_method"})
# The title alone names a closure that is passed to one of these.
_TITLED_CALLEES = (_TEST_CALLEES | _DEFINING_CALLEES) | split_words(
    "describe fdescribe xdescribe Describe context Context feature suite group namespace given "
    "Given when When shared_examples shared_examples_for shared_context let subject scope trait"
)
# As in `it.only("title", ...)` and `test.concurrent.each(table)("title", ...)`.
_CALLEE_MODIFIERS = split_words(
    "only skip todo each concurrent serial failing fails skipIf runIf config"
)
_QUOTES = ('"', "'", "`")
# These return a function that stands for their closure, so the variable names that closure.
_DECORATING_CALLEE = re.compile(r"^use[A-Z]|(?:Func|[Ff]n|debounce|throttle|once|wrap|memoize)$")


@dataclass(slots=True)
class ClosureContext:
    """How a closure is used. Each string is empty if it does not apply or no text is stored.

    Attributes:
        variable: The name that the closure, or the call that wraps it, is bound to.
        callee: The last name of the function that the closure is passed to.
        title: The name that this call gives it, as in `it("pays", ...)`.
        is_bound: Whether it is bound directly, or through one of `_CLOSURE_CONSTRUCTORS`.
        is_declared: Whether it is the value of one of `_DECLARING_KINDS`.
        has_title: Whether the call has a title.
        is_test: Whether the call defines a test, a Rake task or a factory.
    """

    variable: str = ""
    callee: str = ""
    title: str = ""
    is_bound: bool = False
    is_declared: bool = False
    has_title: bool = False
    is_test: bool = False

    @property
    def is_named_by_variable(self) -> bool:
        """Whether `variable` is a function, unlike `err` in `err := db.Update(func() {})`."""
        return self.is_bound or bool(_DECORATING_CALLEE.search(self.callee))

    @property
    def is_definition(self) -> bool:
        """Whether the call defines a titled test or a method."""
        return (self.is_test and self.has_title) or self.callee in _DEFINING_CALLEES


def find_closure_context(tree: TreeView, closure: int) -> ClosureContext:
    context = None
    previous = child = closure
    for _ in range(_MAX_WRAPPER_DEPTH):
        parent = tree.parents[child]
        kind = tree.get_kind(parent)
        if kind in _BINDING_KINDS or kind == "export_statement":
            if child == parent + 1 and kind != "export_statement":
                break
            variable = _find_variable(tree, parent, child, previous)
            if context:
                context.variable = variable
                context.is_bound = context.callee in _CLOSURE_CONSTRUCTORS
                return context
            is_declared = child == closure and kind in _DECLARING_KINDS
            return ClosureContext(variable, is_bound=True, is_declared=is_declared)
        if kind in _CALL_KINDS:
            if context is None:
                context = _describe_call(tree, parent, child, closure)
            elif not context.has_title and tree.get_kind(child) in _ARGUMENT_LIST_KINDS:
                # As in `it("pays", wrap(() => ...))`.
                outer_context = _describe_call(tree, parent, child, closure)
                context = outer_context if outer_context.has_title else context
        elif kind not in _WRAPPER_KINDS:
            break
        previous = child
        child = parent
    return context or ClosureContext()


def find_property_name(tree: TreeView, declaration: int) -> str:
    """Return the name that the binding `declaration` declares, without its modifiers and type."""
    for child in tree.iter_children(declaration):
        kind = tree.get_kind(child)
        if not _PREFIX_KINDS.search(kind):
            # In C#, the type before a property's name can be an identifier too.
            following = child + tree.sizes[child]
            if tree.get_kind(declaration) == "property_declaration" and (
                following < len(tree.sizes) and tree.get_kind(following) == "identifier"
            ):
                return tree.get_text(following)
            has_type = kind in ("variable_declarator", "property_element")
            return tree.get_text(child + 1 if has_type else child).strip("'\"$:")
    return ""


def _find_variable(tree: TreeView, binding: int, value: int, element: int) -> str:
    """Return the target of `value` in `binding`. If `value` is a list, that of its `element`."""
    if tree.get_kind(binding) == "export_statement":
        return "default"
    if tree.get_kind(value) not in _LIST_KINDS:
        return find_property_name(tree, binding)
    targets = binding + 1 if tree.get_kind(binding + 1) in _LIST_KINDS else binding
    pairs = zip(
        range(_MAX_LIST_LENGTH),
        tree.iter_children(targets),
        tree.iter_children(value),
        strict=False,
    )
    return next((tree.get_text(target) for _, target, item in pairs if item == element), "")


def _describe_call(tree: TreeView, call: int, child: int, closure: int) -> ClosureContext:
    """Describe `call`, whose `child` is or contains `closure`."""
    if tree.get_kind(call) == "infix_expression":
        return _describe_infix_call(tree, call, child)
    arguments = _find_arguments(tree, child)
    callee_node = _find_callee(tree, child if arguments < 0 else arguments)
    if callee_node < 0:
        return ClosureContext()
    if "string" in tree.get_kind(callee_node):  # Kotest's `"title" { ... }`.
        return ClosureContext(title=_get_title(tree, callee_node), has_title=True, is_test=True)
    callee = _get_callee_name(tree, callee_node)
    title_node = _find_title(tree, arguments, closure, callee)
    if title_node < 0:
        return ClosureContext(callee=callee, is_test=callee in _UNTITLED_TEST_CALLEES)
    title = _get_title(tree, title_node)
    if callee not in _TITLED_CALLEES:
        title = f"{callee} {title}".strip()
    return ClosureContext("", callee, title, has_title=True, is_test=callee in _TEST_CALLEES)


def _describe_infix_call(tree: TreeView, call: int, child: int) -> ClosureContext:
    """Describe `"title" in { ... }` or `it should "title" in { ... }`."""
    operator = tree.get_previous_sibling(child)
    if operator <= call + 1:
        return ClosureContext()
    title_node = call + 1
    if tree.get_kind(title_node) == "infix_expression":
        title_node = tree.get_last_child(title_node)
    if "string" not in tree.get_kind(title_node):
        return ClosureContext()
    is_test = tree.get_text(operator) in _INFIX_TEST_OPERATORS
    return ClosureContext(title=_get_title(tree, title_node), has_title=True, is_test=is_test)


def _find_arguments(tree: TreeView, child: int) -> int:
    """Return the argument list that is `child` or precedes the trailing closure `child`, or -1."""
    if tree.get_kind(child) in _ARGUMENT_LIST_KINDS:
        return child
    previous = tree.get_previous_sibling(child)
    # Kotlin and Scala parse `f(a) { ... }` as a call of `f(a)`. In Ruby, the callee is a name.
    if tree.get_kind(previous) == "call_expression":
        previous = tree.get_last_child(previous)
    return previous if tree.get_kind(previous) in _ARGUMENT_LIST_KINDS else -1


def _find_callee(tree: TreeView, arguments: int) -> int:
    """Return the node that names the function to which `arguments` are passed, or -1."""
    callee = tree.get_previous_sibling(arguments)
    if callee < 0 and tree.get_kind(tree.parents[arguments]) == "call_suffix":
        callee = tree.get_previous_sibling(tree.parents[arguments])
    for _ in range(_MAX_WRAPPER_DEPTH):
        kind = tree.get_kind(callee)
        if kind == "type_arguments":
            callee = tree.get_previous_sibling(callee)
        elif kind == "call_expression":
            callee += 1
        else:
            break
    return callee


def _get_callee_name(tree: TreeView, callee: int) -> str:
    """Return `b` for the callee `a.b`, but `it` for `it.only`."""
    last_leaf = callee + tree.sizes[callee] - 1
    if tree.ends[last_leaf] != tree.ends[callee]:
        return ""  # For example a closure that is called where it is defined.
    name = tree.get_text(last_leaf)
    while name in _CALLEE_MODIFIERS and last_leaf > callee:
        last_leaf -= 1
        word = tree.get_text(last_leaf)
        if word in _TITLED_CALLEES:
            return word
        if word not in _CALLEE_MODIFIERS:
            break
    return name.rstrip("!")


def _find_title(tree: TreeView, arguments: int, closure: int, callee: str) -> int:
    """Return the first of `arguments` if it can be the title of `closure`, or -1."""
    if arguments < 0 or tree.sizes[arguments] == 1:
        return -1
    first = arguments + 1
    if first <= closure < first + tree.sizes[first]:
        return -1
    if tree.get_kind(first) in _ARGUMENT_KINDS:
        first = tree.get_last_child(first)
    kind = tree.get_kind(first)
    if "string" in kind or "symbol" in kind:
        return first
    if callee not in _TITLED_CALLEES and tree.source:
        return -1
    if kind == "pair":  # Rake's `task build: :environment`.
        return first + 1
    is_concatenation = kind == "binary_expression" and "string" in tree.get_kind(first + 1)
    return first if is_concatenation or kind in ("constant", "scope_resolution") else -1


def _get_title(tree: TreeView, node: int) -> str:
    text = tree.get_text(node).lstrip(":@$")
    if text.startswith(_QUOTES):
        quote = '"""' if text.startswith('"""') else text[0]
        return text.removeprefix(quote).removesuffix(quote).strip()
    return text
