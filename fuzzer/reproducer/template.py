"""Fills in a backend's template with the inputs of one case."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

_LONGEST_REPEATED = 20  # characters of an expression that is written out once for each input


def filled(
    calls: str, inputs: str | tuple[str, ...], settings: Mapping[str, Any], no_ops: Collection[str]
) -> str:
    """Return a template's calls on `inputs`, which is a list's name or the name of each input.

    `no_ops` are the tensor methods that would do nothing for these inputs, and are left out.
    """
    return calls.format(
        args=_Inputs("args", inputs, no_ops),
        list=_Inputs("list", inputs, no_ops),
        tuple=_Inputs("tuple", inputs, no_ops),
        settings=keywords(settings),
    )


def keywords(settings: Mapping[str, Any]) -> str:
    return "".join(f", {key}={value!r}" for key, value in settings.items())


@dataclass(frozen=True)
class _Inputs:
    form: Literal["args", "list", "tuple"]
    names: str | tuple[str, ...]
    no_ops: Collection[str]

    def __format__(self, item: str) -> str:
        """`item` is an expression on one input, `t`."""
        item, names = item or "t", self.names
        for method in self.no_ops:
            item = item.replace(f".{method}()", "")
        if isinstance(names, str):
            whole = names if item == "t" else f"[{item} for t in {names}]"
        elif item != "t" and len(item) * len(names[1:]) > _LONGEST_REPEATED:
            whole = f"[{item} for t in [{', '.join(names)}]]"
        else:
            items = ", ".join(re.sub(r"\bt\b", name, item) for name in names)
            one = "," * (len(names) == 1)
            return {"args": items, "list": f"[{items}]", "tuple": f"({items}{one})"}[self.form]
        return {"args": f"*{whole}", "list": whole, "tuple": f"tuple({whole})"}[self.form]
