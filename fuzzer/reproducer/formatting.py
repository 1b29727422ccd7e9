"""Lays out generated source as `ruff format` does with its default settings.

This knows the statements that scripts hold: calls, chains of calls and literals. One that ruff
would spread over many lines, such as a long tensor literal, is wrapped like a paragraph and marked
`# fmt: skip`. So is one whose layout is not known here. Ruff therefore changes nothing.
"""

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

WIDTH = 88
_MAX_LINES = 8  # of one statement with an item on each line
_SKIP = "  # fmt: skip"
_STRING = r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""


@dataclass(frozen=True)
class _Brackets:
    opening: str
    items: list["_Pieces"]
    closing: str
    may_share_a_line: bool  # True for arguments; a collection that is split has one item a line.
    separator: str = ","

    def __str__(self) -> str:
        return f"{self.opening}{self.content}{self.closing}"

    @property
    def content(self) -> str:
        return f"{self.separator} ".join(map(_flat, self.items))


_Pieces = list[str | _Brackets]


class _UnknownLayoutError(Exception):
    pass


def formatted(source: str) -> str:
    """Return the source with double quotes, and with each statement wrapped to the width."""
    lines = source.split("\n")
    statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    for node in sorted(statements, key=lambda node: -node.lineno):
        first, last = node.lineno - 1, node.end_lineno or node.lineno
        indent = lines[first].encode()[: node.col_offset].decode()
        if hasattr(node, "body"):
            header = _respelled(lines[first].removesuffix(_SKIP))
            lines[first] = header + _SKIP * (len(header) > WIDTH and header.endswith(":"))
        elif not indent.strip() and not _is_docstring(node):
            rest = lines[last - 1].encode()[node.end_col_offset :].decode().removesuffix(_SKIP)
            lines[first:last] = _statement(node, indent, rest)
    return "\n".join(lines)


def escaped(title: str) -> str:
    """Return a title as one line of a docstring. JSON's escapes are also Python's."""
    text = json.dumps(" ".join(title.split()), ensure_ascii=False)[1:-1]
    return text.encode(errors="backslashreplace").decode()


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _statement(node: ast.stmt, indent: str, comment: str) -> list[str]:
    text = _text(node)
    if isinstance(node, ast.Return | ast.Assign) and _is_bare_tuple(node.value):
        text = text.removesuffix(value := _text(node.value)) + value[1:-1]
    text = re.sub(r"^(\w+), = ", r"(\1,) = ", text)
    if len(indent + text + comment) <= WIDTH or comment.startswith(";"):
        return [indent + text + comment]
    above = [indent + comment.strip()] if comment.strip() else []
    if len(indent + text) <= WIDTH:
        return [*above, indent + text]
    try:
        lines = _lines(_statement_pieces(node), indent)
    except _UnknownLayoutError:
        lines = []
    if not 0 < len(lines) <= _MAX_LINES or max(map(len, lines)) > WIDTH:
        lines = _filled(text, indent)
        lines[-1] += _SKIP
    return above + lines


def _is_bare_tuple(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Tuple) and len(node.elts) > 1


def _text(node: ast.AST | None) -> str:
    if node is None:
        return ""
    text = ast.unparse(node)
    for inner in ast.walk(node):
        match inner:
            case ast.Call(args=[ast.GeneratorExp() as only], keywords=[]):
                text = text.replace(f"({ast.unparse(only)})", ast.unparse(only))
    return _respelled(text)


def _respelled(line: str) -> str:
    """Return one line with ruff's spelling of strings, exponents and powers."""
    parts = re.split(_STRING, line)
    for i, part in enumerate(parts):
        if i % 2 == 0:
            part = re.sub(r"(?<=\d)e\+(?=\d)", "e", part)
            parts[i] = re.sub(r"(?<![\w.)\]])([\w.]+) \*\* (-?[\w.]+)(?![\w.(\[])", r"\1**\2", part)
        elif part.startswith("'") and '"' not in part and "\\'" not in part:
            parts[i] = f'"{part[1:-1]}"'
    return "".join(parts)


def _statement_pieces(node: ast.stmt) -> _Pieces:
    if (
        not isinstance(node, ast.Assign | ast.AugAssign | ast.Return | ast.Expr)
        or node.value is None
    ):
        raise _UnknownLayoutError
    return [_text(node).removesuffix(_text(node.value)), *_pieces(node.value)]


def _pieces(node: ast.AST) -> _Pieces:
    match node:
        case ast.Call(function, args, keywords) if args or keywords:
            arguments = [_pieces(argument) for argument in [*args, *keywords]]
            return [*_operand(function), _Brackets("(", arguments, ")", True)]
        case ast.Call(function):
            return [*_operand(function), "()"]
        case ast.Attribute(value, name):
            return [*_operand(value), f".{name}"]
        case ast.Subscript(value):
            index = _text(node).removeprefix(_text(value))[1:-1]
            return [*_operand(value), _Brackets("[", [[index]], "]", True)]
        case ast.keyword(name, value):
            return [f"{name}=" if name else "**", *_pieces(value)]
        case ast.Starred(value):
            return ["*", *_operand(value)]
        case ast.List(items) if items:
            return [_Brackets("[", [_pieces(item) for item in items], "]", False)]
        case ast.Tuple(items) if len(items) > 1:
            return [_Brackets("(", [_pieces(item) for item in items], ")", False)]
        case ast.ListComp(element, clauses):
            loops: list[_Pieces] = [[text] for clause in clauses for text in _clauses(clause)]
            return [_Brackets("[", [_pieces(element), *loops], "]", True, separator="")]
        case ast.GeneratorExp():
            raise _UnknownLayoutError
    return [_text(node)]


def _clauses(loop: ast.comprehension) -> Iterator[str]:
    yield _text(ast.comprehension(loop.target, loop.iter, [], 0)).strip()
    yield from (f"if {_text(condition)}" for condition in loop.ifs)


def _operand(node: ast.expr) -> _Pieces:
    """Return the pieces of an expression that is called, indexed or unpacked."""
    primaries = ast.Name | ast.Attribute | ast.Call | ast.Subscript | ast.List | ast.ListComp
    if not isinstance(node, primaries):
        raise _UnknownLayoutError
    return _pieces(node)


def _flat(pieces: _Pieces) -> str:
    return "".join(map(str, pieces))


def _lines(pieces: _Pieces, indent: str) -> list[str]:
    """Split each pair of brackets that leaves no room for what must follow it on its line."""
    if len(indent + _flat(pieces)) <= WIDTH:
        return [indent + _flat(pieces)]
    if len(list(_links(pieces))) > 1:  # ruff gives each link of such a chain a line of its own
        raise _UnknownLayoutError
    lines = [indent]
    for i, piece in enumerate(pieces):
        following = _up_to_a_break(pieces[i + 1 :])
        if isinstance(piece, str) or len(f"{lines[-1]}{piece}{following}") <= WIDTH:
            lines[-1] += str(piece)
        else:
            lines[-1] += piece.opening
            lines += [*_items(piece, f"{indent}    "), indent + piece.closing]
    return lines


def _links(pieces: _Pieces) -> Iterator[str]:
    """Yield the attributes that are taken of the result of a call or an index."""
    for before, piece in pairwise(pieces):
        if isinstance(piece, str) and piece.startswith(".") and str(before).endswith((")", "]")):
            yield piece


def _up_to_a_break(pieces: _Pieces) -> str:
    for i, piece in enumerate(pieces):
        if isinstance(piece, _Brackets):
            return _flat(pieces[:i]) + piece.opening
    return _flat(pieces)


def _items(brackets: _Brackets, indent: str) -> list[str]:
    if brackets.may_share_a_line and len(indent + brackets.content) <= WIDTH:
        return [indent + brackets.content]
    ending = brackets.separator if len(brackets.items) > 1 else ""
    return [line for item in brackets.items for line in _lines([*item, ending], indent)]


def _filled(text: str, indent: str) -> list[str]:
    """Wrap a statement after the commas that are inside brackets."""
    words, depth = [""], 0
    for token in re.findall(rf"(?:{_STRING[1:-1]}|, |.)", text):
        depth += (token in "([{") - (token in ")]}")
        words[-1] += token
        if token == ", " and depth:
            words.append("")
    lines = [indent + words[0]]
    for word in words[1:]:
        if len((lines[-1] + word).rstrip()) > WIDTH:
            lines.append(f"{indent}    ")
        lines[-1] += word
    return [line.rstrip() for line in lines]
