"""Python's own arithmetic and tests, on sizes and on numbers that are inputs."""

from strategies.catalogue.spelling import Expression
from strategies.features import Feature
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family, Rule
from strategies.generate.variables import flag, number

family = Family(__name__, Feature.SIZES)


def _unary(draw: Draw) -> Drawn:
    return dict(input=number)


def _conversion(draw: Draw) -> Drawn:
    return dict(input=draw.pick(number, flag))


def _binary(draw: Draw) -> Drawn:
    if draw.chance(0.3):
        return dict(input=number, other=number)
    constant = draw.pick(2, 3, 1, 4, 2, 3, -2, 0.5, 0)
    if draw.chance(0.15):
        return dict(input=constant, other=number)
    return dict(input=number, other=constant)


def _add(name: str, rule: Rule, *texts: str, common: bool = True) -> None:
    family.add(f"number_{name}", rule, *map(Expression, texts), common=common)


_SYMBOLS = dict(add="+", sub="-", mul="*", div="/", floordiv="//", mod="%")
for _name, _symbol in (_SYMBOLS | dict(eq="==", ne="!=", lt="<", ge=">=")).items():
    _add(_name, _binary, f"{{input}} {_symbol} {{other}}")
for _name in ("abs", "round", "bool", "math.ceil", "math.floor", "math.sqrt"):
    _add(_name.removeprefix("math."), _unary, f"{_name}({{input}})", common=False)
_add("min", _binary, "min({input}, {other})")
_add("max", _binary, "max({input}, {other})")
_add("float", _conversion, "float({input})")
_add("int", _conversion, "int({input})")
_add("neg", _unary, "-{input}")
_add("pow", _unary, "{input} ** 2", "{input} ** -0.5")
_add("not", _conversion, "not {input}", common=False)
_add("and", lambda draw: dict(input=flag, other=flag), "{input} and {other}", common=False)
