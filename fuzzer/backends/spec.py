"""The text given to `-b`: a name, then `,setting=value` any number of times."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from strategies.errors import InputError

Value = bool | int | float | str

# A path may hold commas, so only a comma before `word=` or `options.dotted.name=` starts a setting.
SEPARATOR = re.compile(r",(?=\s*(?:[\w-]+|options\.[\w.-]+)\s*=)")


@dataclass(frozen=True)
class Spec:
    name: str
    settings: Mapping[str, Value]

    def __str__(self) -> str:
        settings = sorted(self.settings.items())
        return ",".join([self.name, *(f"{key}={spell(value)}" for key, value in settings)])

    @property
    def files(self) -> list[Path]:
        """The user's Python files that it names."""
        places = self.name.rpartition(":")[0], spell(self.settings.get("plugin", ""))
        return [Path(place) for place in places if place.endswith(".py")]

    @property
    def portable(self) -> str:
        """Its text without the folders of those files, which is the same on any machine."""
        text = str(self)
        for path in self.files:
            text = text.replace(str(path), path.name)
        return text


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


def positive_integer(value: Value) -> Value:
    if type(value) is not int or not 0 < value <= 1024:
        raise InputError(f"{spell(value)!r} is not a whole number from 1 to 1024.")
    return value


def located(place: Value) -> str:
    """Return a module's name as it is, or a file's absolute path."""
    place = str(place)
    if is_dotted(place) and not place.endswith(".py"):
        return place
    try:
        path = Path(place).expanduser().resolve()
        if path.suffix == ".py" and path.is_file():
            return str(path)
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"Cannot look for {place!r}: {error}") from error
    raise InputError(f"There is no Python file at {str(path)!r}.")


def is_dotted(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))
