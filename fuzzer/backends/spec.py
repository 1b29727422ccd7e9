"""The text given to `-b`: a name, then `,setting=value` any number of times."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from strategies.errors import InputError

Value = bool | int | float | str

# A path may hold commas, so only one that comes before `word=` starts a setting.
SEPARATOR = re.compile(r",(?=\s*[\w-]+\s*=)")


@dataclass(frozen=True)
class Spec:
    name: str
    settings: Mapping[str, Value]

    def __str__(self) -> str:
        settings = sorted(self.settings.items())
        return ",".join([self.name, *(f"{key}={spell(value)}" for key, value in settings)])


def parse(text: str) -> Spec:
    name, *pairs = SEPARATOR.split(text.strip().rstrip(","))
    settings: dict[str, Value] = {}
    for pair in pairs:
        key, _, value = (part.strip() for part in pair.partition("="))
        key = key.replace("-", "_")
        if not value:
            raise InputError(f"The setting {key!r} has no value in {text!r}.")
        if key in settings:
            raise InputError(f"The setting {key!r} is given twice in {text!r}.")
        settings[key] = read(value)
    return Spec(name.strip(), settings)


def read(text: str) -> Value:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"-?\d{1,20}", text):
        return int(text)
    if re.fullmatch(r"-?\d+(\.\d+)?(e[-+]?\d{1,2})?", text):
        return float(text)
    return text


def spell(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
