"""Rewrites a backend's function for one case, with the case's settings and inputs filled in."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

_LONGEST_REPEATED = 20  # characters of an expression that is written out once for each input


class Function:
    """A `function(model, inputs, ...)` that is being rewritten, and the source around it."""

    def __init__(self, source: str, name: str) -> None:
        self._lines = source.split("\n")
        definitions = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))
        self._node = next(node for node in definitions if node.name == name)
        first, last = self._node.lineno - 1, self._node.end_lineno
        self.name = name
        self.original = "\n".join(self._lines[first:last])
        self.dependencies = "\n".join(self._lines[:first] + self._lines[last:]).strip()
        self.imports: list[str] = []  # that its body started with
        body = self._node.body
        while len(body) > 1 and isinstance(body[0], ast.Import | ast.ImportFrom | ast.Expr):
            if not isinstance(body[0], ast.Expr):
                self.imports.append(ast.unparse(body[0]))
            elif not isinstance(body[0].value, ast.Constant):  # a docstring is dropped
                break
            del body[0]

    @property
    def is_straight(self) -> bool:
        """Whether it defines no function or class, and returns only at its end."""
        inner = [node for statement in self._node.body for node in ast.walk(statement)]
        returns = [node for node in inner if isinstance(node, ast.Return)]
        defines = any(isinstance(node, ast.FunctionDef | ast.ClassDef) for node in inner)
        ends = returns == [self._last_block()[-1]] and returns[0].value is not None
        return ends and not defines and not self._node.decorator_list

    @property
    def variables(self) -> set[str]:
        """The names that its body binds, other than the model and the inputs."""
        return bound_names(self._node.body) - {each.arg for each in self._node.args.args[:2]}

    def bind(self, settings: Mapping[str, Any]) -> bool:
        """Replace the parameters after the inputs with their values. Return whether that worked."""
        signature, rest = self._node.args, dict(settings)
        defaults = zip(reversed(signature.args), reversed(signature.defaults), strict=False)
        given = dict([*defaults, *zip(signature.kwonlyargs, signature.kw_defaults, strict=True)])
        values = {
            each.arg: expression(repr(rest.pop(each.arg))) if each.arg in rest else given.get(each)
            for each in [*signature.args[2:], *signature.kwonlyargs]
        }
        if signature.kwarg:
            values[signature.kwarg.arg], rest = expression(repr(rest)), {}
        literals = {name: value for name, value in values.items() if value}
        inner = (node for statement in self._node.body for node in ast.walk(statement))
        shadowed = self.variables | {node.arg for node in inner if isinstance(node, ast.arg)}
        if rest or len(literals) < len(values) or shadowed & set(values) or not self.is_straight:
            return False
        self._node.args = ast.arguments([], signature.args[:2], None, [], [], None, [])
        _Simplifier(literals).visit(self._node)
        return True

    def definition(self) -> str:
        body = (f"    {line}" for line in self._body())
        return "\n".join([f"def {self.name}({ast.unparse(self._node.args)}):", *body])

    def needs_a_list(self) -> bool:
        """Whether the inputs must be in a variable, because it passes them on and reuses them."""
        name, nodes = self._node.args.args[1].arg, list(ast.walk(self._node))
        uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == name]
        unpacked = [_unpacked(node) for node in nodes]
        return len(uses) > 1 and any(use not in unpacked for use in uses)

    def inlined(self, inputs: str, result: str, no_ops: Collection[str] = ()) -> list[str]:
        """Return its body as statements on `model` and `inputs`, which is an expression.

        `result` is the format of the statement that takes the place of `return`. `no_ops` are the
        tensor methods that would do nothing for these inputs, and are left out.
        """
        names = (each.arg for each in self._node.args.args)
        values = dict(zip(names, [expression("model"), expression(inputs)], strict=False))
        _Simplifier(values, no_ops).visit(self._node)
        block = self._last_block()
        returned = block[-1]
        assert isinstance(returned, ast.Return) and returned.value
        assignment = ast.parse(result.format(f"({ast.unparse(returned.value)})")).body[0]
        block[-1] = ast.copy_location(assignment, returned)
        return list(self._body())

    def _last_block(self) -> list[ast.stmt]:
        block = self._node.body
        while isinstance(block[-1], ast.With):
            block = block[-1].body
        return block

    def _body(self) -> Iterator[str]:
        """Yield the lines of the body, with the comments above and after its statements."""
        for statement in self._node.body:
            first = statement.lineno - 1
            while self._lines[first - 1].lstrip().startswith("#"):
                first -= 1
            yield from map(str.strip, self._lines[first : statement.lineno - 1])
            line = self._lines[statement.lineno - 1]
            comment = re.search(r"  # (?!type:|noqa)[^\"']*$", line)
            text = ast.unparse(statement).split("\n")
            yield from [text[0] + (comment[0] if comment else ""), *text[1:]]


def expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def bound_names(statements: Sequence[ast.AST]) -> set[str]:
    """Return the names that statements bind in their own scope."""
    names = set()
    for node in statements:
        match node:
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
            case ast.comprehension():
                pass
            case _:
                names |= bound_names(list(ast.iter_child_nodes(node)))
    return names


def _unpacked(node: ast.AST) -> ast.expr | None:
    """Return the sequence whose items this node takes, if it does."""
    match node:
        case ast.Starred(value) | ast.comprehension(iter=value):
            return value
        case ast.Call(ast.Name("tuple"), [value]):
            return value
    return None


class _Simplifier(ast.NodeTransformer):
    """Replaces names with expressions, and works out what then depends only on literals."""

    def __init__(self, values: Mapping[str, ast.expr], no_ops: Collection[str] = ()) -> None:
        self._values, self._no_ops = values, no_ops

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Name) and node.id in self._values:
            return deepcopy(self._values[node.id])
        match self.generic_visit(node):
            case ast.If(ast.Constant(test), body, otherwise):
                return body if test else otherwise
            case ast.IfExp(ast.Constant(test), value, other):
                return value if test else other
            case ast.BoolOp(ast.Or(), [ast.Constant(test) as value, other]):
                return value if test else other
            case ast.BoolOp(ast.Or(), [ast.Dict([_, *_]) as value, _]):
                return value
            case ast.Call(ast.Attribute(value, method), [], []) if method in self._no_ops:
                return value
            case ast.Call(ast.Name("tuple"), [ast.List(items)]):
                return ast.Tuple(items)
            case ast.Call() as call:
                call.args = _spliced(call.args)
                call.keywords = [each for keyword in call.keywords for each in _keywords(keyword)]
            case ast.Tuple() | ast.List() as sequence:
                sequence.elts = _spliced(sequence.elts)
            case ast.ListComp(item, [loop]) | ast.GeneratorExp(item, [loop]) if not loop.ifs:
                return _unrolled(item, loop) or node
        return node


def _spliced(items: list[ast.expr]) -> list[ast.expr]:
    """Turn `*[x, y], z` into `x, y, z`."""
    spliced = []
    for item in items:
        match item:
            case ast.Starred(ast.List(inner)):
                spliced += inner
            case _:
                spliced.append(item)
    return spliced


def _keywords(keyword: ast.keyword) -> list[ast.keyword]:
    """Turn `**{"level": 2}` into `level=2`."""
    if keyword.arg is None and isinstance(keyword.value, ast.Dict):
        names = [str(getattr(key, "value", "")) for key in keyword.value.keys]
        if all(name.isidentifier() for name in names):
            return list(map(ast.keyword, names, keyword.value.values))
    return [keyword]


def _unrolled(item: ast.expr, loop: ast.comprehension) -> ast.expr | None:
    """Return a comprehension written out as a list, if that is easier to read."""
    if not isinstance(loop.target, ast.Name):
        return None
    name, text = loop.target.id, ast.unparse(item)
    if text == name:
        return loop.iter
    if isinstance(loop.iter, ast.List) and len(text) * len(loop.iter.elts[1:]) <= _LONGEST_REPEATED:
        return ast.List([_Simplifier({name: x}).visit(deepcopy(item)) for x in loop.iter.elts])
    return None
