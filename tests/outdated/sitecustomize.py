"""With this folder on PYTHONPATH, `aot-eager` is a backend whose internals have moved on.

Its own bugs are a wrong `cos` and a wrong `sinh`. Of its speed-ups, one breaks every run, one
cannot be applied, one hides the bug in `sinh`, and one makes `tanh` wrong. Its quick stage always
raises, and one of its source paths is gone. Each use of a speed-up touches the file $SPEEDUP_USED.
"""

import os
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from fuzzer.backends.base import Backend, Stage
from fuzzer.backends.builtin import aot_eager

applied = set()


def speedup(name):
    @contextmanager
    def patch():
        Path(os.environ["SPEEDUP_USED"]).touch()
        if name == "unappliable":
            raise AttributeError("what it patches is gone")
        applied.add(name)
        try:
            yield
        finally:
            applied.remove(name)

    patch.__name__ = name
    return patch


def run(model, inputs):
    import torch

    if "breaking" in applied:
        raise RuntimeError("the binding has changed")
    wrong = {"cos", *(() if "hiding" in applied else ["sinh"]), *({"tanh"} & applied)}

    class Planted(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            return result + 1 if function.__name__ in wrong else result

    with Planted():
        return model(*inputs)


def compile_model(model, examples):
    return lambda inputs: run(model, inputs)


def broken_stage(model, inputs):
    raise TypeError("a private function has changed")


def configure():
    return Backend(
        compile_model,
        stages=(
            Stage("early", compile=broken_stage, is_quick=True),
            Stage("late", ("sitecustomize.py", "torch/_moved/")),
        ),
        speedups=tuple(map(speedup, ["hiding", "breaking", "unappliable", "tanh"])),
        forks=True,
    )


aot_eager.MANIFEST = replace(aot_eager.MANIFEST, configure=configure, options=())
