"""Declares operators together with the rules that draw their arguments."""

from collections.abc import Callable
from typing import Any

from strategies.catalogue.declarations import Operator, Spelled, declare
from strategies.features import Feature
from strategies.generate.draw import Draw

Drawn = dict[str, Any]
"""A call's arguments by name: constants, tensors, slices, tuples of these, or `OMIT`.

An argument that takes calls of its own to compute is a function, which is given the `Builder`.
"""
Rule = Callable[[Draw], Drawn]

_rules: dict[str, Rule] = {}


class Family:
    """Declares the operators of one file in `strategies/operators/`.

    Each such file starts with `family = Family(__name__)`.
    """

    def __init__(self, module: str, feature: Feature | None = None) -> None:
        self.name = module.rpartition(".")[2]
        self._feature = feature

    def add(self, name: str, rule: Rule, *spelled: Spelled, **options: Any) -> None:
        """Declare an operator whose arguments `rule` draws. See `declare` for the options."""
        declare(name, *spelled, family=self.name, **{"feature": self._feature, **options})
        _rules[name] = rule

    def operator(self, *spelled: Spelled, **options: Any) -> Callable[[Rule], Rule]:
        """Declare an operator that is named after the decorated rule, minus a trailing `_`."""

        def decorate(rule: Rule) -> Rule:
            self.add(rule.__name__.removesuffix("_"), rule, *spelled, **options)
            return rule

        return decorate


def rule_of(operator: Operator) -> Rule:
    return _rules[operator.name]
