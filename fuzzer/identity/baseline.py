"""What a backend runs for any program, so that what it runs for one program stands out."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from fuzzer.run.packing import modes_of
from fuzzer.run.runner import Runner
from fuzzer.run.stages import Blame
from fuzzer.sandbox.messages import Watch
from fuzzer.subject import Subject
from fuzzer.tracing import Execution, Function
from strategies.program.model import Program

_SOURCE = """\
import torch

{sizes}
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.ones(4))

    def forward(self, x):
        return {expression}


def get_inputs(extra=0):
    return [torch.ones(3 + extra, 4, requires_grad={gradient})]
"""
# The panel is fixed, so that a signature does not depend on what a campaign happened to run. It
# uses what programs have in common: weights, constants, several results, a reduction, and a cast
# and a reshape such as converters add.
_PANEL = (
    "torch.{cosh}(x)",
    "torch.{sinh}(x {mul} self.w).{reshape}, torch.{split}(x, 2, 1)[1]",
    "torch.{cosh}(self.w) {add} 2.0, torch.{split}(x{to}, 2, 1)[0], torch.{sum}(x)",
)
# Each of its operators, as it is written and with a stand-in for when it is under suspicion itself.
_OPERATORS = {
    "cosh": ("cosh", "cos"),
    "sinh": ("sinh", "atan"),
    "mul": ("*", "-"),
    "add": ("+", "-"),
    "reshape": ("reshape(-1, 2)", "flatten()"),
    "split": ("split", "chunk"),
    "sum": ("sum", "mean"),
    "to": (".to(torch.float64)", ""),
}


@dataclass
class Baseline:
    size: int = 0  # the number of programs
    counts: Counter[Function] = field(default_factory=Counter)  # of those that reach a function
    lines: defaultdict[Function, set[int]] = field(default_factory=lambda: defaultdict(set))

    def add(self, execution: Execution) -> None:
        self.size += 1
        for function, activity in execution.items():
            self.counts[function] += 1
            self.lines[function].update(activity.lines)


_traced: WeakKeyDictionary[Runner, dict[object, Execution]] = WeakKeyDictionary()


def baseline_for(runner: Runner, blame: Blame, program: Program) -> Baseline:
    """Trace the panel through the blamed stage, in the program's mode and with its options."""
    watch = Watch(sources=blame.stage.sources)
    # Beside other calls the common operators are seldom at fault, so the panel keeps them.
    ops = [call.op for call in program.calls]
    own = {*ops} & _OPERATORS.keys() if len(ops) == 1 else {*ops} & {"cosh", "sinh"}
    written = {op: forms[op in own] for op, forms in _OPERATORS.items()}
    sizes = "EXTRA_SIZES = (0, 1)\n" if program.has_later_calls else ""
    conditions = runner.uses_speedups, blame.stop_after, watch.sources, modes_of(program)
    baseline, traced = Baseline(), _traced.setdefault(runner, {})
    for expression in (each.format(**written) for each in _PANEL):
        if (key := (runner.build.version, conditions, expression)) not in traced:
            text = _SOURCE.format(
                sizes=sizes, expression=expression, gradient=program.has_gradients
            )
            subject = Subject(text, options=program.options)
            traced[key] = runner.run(subject, stage=blame.stop_after, watch=watch).seen.execution
        baseline.add(traced[key])
    return baseline
