"""Renders one call as statements, for the source of a program and for the interpreter alike."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from strategies.catalogue.declarations import spelling_of
from strategies.catalogue.spelling import Block
from strategies.program.literals import Namer, subscripted
from strategies.program.model import Call, Ref
from strategies.source.functions import Body, bodies


@dataclass(frozen=True)
class Scope:
    calls: Mapping[int, Call]  # of the program, by id
    name: Namer
    variable: Callable[[int], str]  # that holds a call's result, such as "t3"
    depth: int = 0  # in functions

    def statements(self, call: Call) -> Iterator[str]:
        """Yield the lines that assign the call's result to its variable."""
        spelling, variable = spelling_of(call), self.variable(call.id)
        if not isinstance(spelling, Block):
            yield f"{variable} = {spelling.text(call, self.name)}"
            return
        fields = {"result": variable}
        for letter, (key, body) in zip("fg", bodies(call, self.calls).items(), strict=False):
            fields[key] = letter + variable[1:]
            yield from self._definition(fields[key], body)
        yield from spelling.text(call, self.name, fields).splitlines()

    def _definition(self, function: str, body: Body) -> Iterator[str]:
        parameter, own = "abc"[self.depth], {call.id for call in body.calls}

        def name(ref: Ref) -> str:
            if ref == body.parameter:
                return parameter
            return subscripted(self.variable(ref.id), ref) if ref.id in own else self.name(ref)

        inner = replace(self, name=name, depth=self.depth + 1)
        lines = [line for call in body.calls for line in inner.statements(call)]
        result = name(body.result) if body.calls else f"{parameter}.clone()"
        yield f"def {function}({parameter}):"
        yield from (f"    {line}" for line in returning(lines, result))


def returning(lines: list[str], result: str) -> list[str]:
    """Return the statements with a `return`, which replaces a last assignment to the result."""
    if lines and lines[-1].startswith(f"{result} = "):
        return [*lines[:-1], f"return {lines[-1].removeprefix(f'{result} = ')}"]
    return [*lines, f"return {result}"]


def definitions(call: Call) -> tuple[str, ...]:
    """Return the classes that a call needs at the top of its module."""
    spelling = spelling_of(call)
    return (spelling.definition,) if isinstance(spelling, Block) and spelling.definition else ()
