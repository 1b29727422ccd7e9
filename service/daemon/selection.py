"""Parses `--ops` and `--dtypes`.

Parsing needs torch, so it runs in a child process to keep the daemon's memory use low.
"""

import json
import subprocess
import sys

from strategies.errors import InputError

Names = tuple[str, ...] | None


def select(ops: str | None, dtypes: str | None) -> tuple[Names, Names]:
    """Return the canonical operator and dtype names, with None for an option that is not given."""
    if ops is None and dtypes is None:
        return None, None
    command = [sys.executable, "-P", "-m", __name__]
    child = subprocess.run(command, input=json.dumps([ops, dtypes]), capture_output=True, text=True)
    if child.returncode:
        raise InputError(child.stderr.strip().rpartition("\n")[2])
    op_names, dtype_names = (
        names and tuple(names) for names in json.loads(child.stdout.splitlines()[-1])
    )
    return op_names, dtype_names


def _parse(ops: str | None, dtypes: str | None) -> list[Names]:
    from strategies.catalogue import selection

    return [
        None if ops is None else selection.operators(ops),
        None if dtypes is None else selection.dtypes(dtypes),
    ]


if __name__ == "__main__":
    try:
        print(json.dumps(_parse(*json.load(sys.stdin))))
    except InputError as error:
        sys.exit(str(error))
