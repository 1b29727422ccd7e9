"""Declares operators together with the rules that draw their arguments."""

from collections.abc import Callable
from typing import Any

from strategies.catalogue.declarations import Operator, Spelled, declare
from strategies.generate.draw import Draw

Drawn = dict[str, Any]
"""Arguments by name: constants, tensors from `Draw`, slices, tuples of these, or `OMIT`."""
Rule = Callable[[Draw], Drawn]

_rules: dict[str, Rule] = {}


class Family:
    """The operators of one file under `strategies/operators/`: `family = Family(__name__)`."""

    def __init__(self, module: str) -> None:
        self.name = module.rpartition(".")[2]

    def add(self, name: str, rule: Rule, *spelled: Spelled, **options: Any) -> None:
        """Declare an operator that shares its rule with others. `declare` lists the options."""
        declare(name, *spelled, family=self.name, **options)
        _rules[name] = rule

    def operator(self, *spelled: Spelled, **options: Any) -> Callable[[Rule], Rule]:
        """Declare the operator that has the decorated rule's name, without any trailing `_`."""

        def decorate(rule: Rule) -> Rule:
            self.add(rule.__name__.removesuffix("_"), rule, *spelled, **options)
            return rule

        return decorate


def rule_of(operator: Operator) -> Rule:
    return _rules[operator.name]
