"""Reading --ops and --dtypes. That takes torch, so a child does it and the daemon stays small."""

import json
import subprocess
import sys

from strategies.errors import InputError

Names = tuple[str, ...] | None


def select(ops: str | None, dtypes: str | None) -> tuple[Names, Names]:
    if ops is None and dtypes is None:
        return None, None
    command = [sys.executable, "-P", "-m", __name__]
    child = subprocess.run(command, input=json.dumps([ops, dtypes]), capture_output=True, text=True)
    if child.returncode:
        raise InputError(child.stderr.strip().rpartition("\n")[2])
    first, second = (names and tuple(names) for names in json.loads(child.stdout.splitlines()[-1]))
    return first, second


def _answer(ops: str | None, dtypes: str | None) -> list[Names]:
    from strategies.catalogue import selection

    return [
        None if ops is None else selection.operators(ops),
        None if dtypes is None else selection.dtypes(dtypes),
    ]


if __name__ == "__main__":
    try:
        print(json.dumps(_answer(*json.load(sys.stdin))))
    except InputError as error:
        sys.exit(str(error))
