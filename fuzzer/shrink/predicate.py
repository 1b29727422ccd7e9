"""Tells whether a program shows the one failure that is being shrunk."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from fuzzer.identity.trigger import symptom_of
from fuzzer.run.packing import PackRunner
from fuzzer.search.steering import Steering
from fuzzer.verdict import Kind, Outcome, Verdict
from strategies.eager.trace import Trace
from strategies.program.model import Call, Leaf, Program, Ref
from strategies.program.render import source


class FailurePredicate:
    def __init__(
        self, packs: PackRunner, steering: Steering, first: Trace, verdict: Verdict, tries: int = 1
    ) -> None:
        """`tries` is how often to run a program before a failure that comes and goes is absent."""
        self.verdict, self.symptom = verdict, symptom_of(verdict)
        self.hangs = verdict.kind is Kind.TIMEOUT  # so each run that shows it costs a wait
        self.packs = tries == 1
        self.others: dict[str, tuple[Program, Verdict]] = {}  # met on the way, by symptom
        self._packs, self._tries = packs, tries
        self._foreign = [t for _, t in steering.known if not t.is_met(first)]
        self._packs_are_proven = False
        self._cleared: set[str] = set()

    @property
    def shows_in_packs(self) -> bool:
        return self.packs and self.verdict.is_wrong_result and self.symptom != Kind.STRUCTURE

    def is_fair(self, trace: Trace) -> bool:
        """False where a known bug, which the first program was free of, would pass for this one."""
        return not any(t.symptom == self.symptom and t.is_met(trace) for t in self._foreign)

    def has_cleared(self, text: str) -> bool:
        return text in self._cleared

    def failing(self, traces: Sequence[Trace], control: Trace) -> list[Trace]:
        failing = []
        for trace, verdict in zip(traces, self.verdicts(traces, control), strict=True):
            if self.shows(verdict):
                failing.append(trace)
                continue
            self._cleared.add(source(trace.program))
            if verdict.outcome is Outcome.FAIL:
                self.others.setdefault(symptom_of(verdict), (trace.program, verdict))
        return failing

    def verdicts(
        self, traces: Sequence[Trace], control: Trace, *, likely: bool = False
    ) -> list[Verdict]:
        """Packs prove nothing unless `control` fails in one, and an innocent beside it passes.

        Where the programs are `likely` to fail, an error would only spoil each pack.
        """
        programs = [trace.program for trace in traces]
        if self.packs and len(programs) > 1 and (self.shows_in_packs or not likely):
            if not self.shows_in_packs or self._packs_are_proven:
                return self._packs.packed(programs)
            controls = control.program, _innocent(control.program)
            *verdicts, guilty, innocent = self._packs.packed([*programs, *controls])
            if self.shows(guilty) and not self.shows(innocent):
                self._packs_are_proven = True
                return verdicts
            self.packs = False
        return [self.alone(program) for program in programs]

    def alone(self, program: Program) -> Verdict:
        verdict = self._packs.alone(program)
        for _ in range(self._tries - 1):
            if not self.shows(verdict):
                verdict = self._packs.alone(program, again=True)
        return verdict

    def shows(self, verdict: Verdict) -> bool:
        return symptom_of(verdict) == self.symptom


def _innocent(beside: Program) -> Program:
    """As plain a program as can share a pack with this one."""
    leaf = Leaf.of(0, torch.tensor([1.0, 2.0]))
    leaf = replace(leaf, requires_grad=beside.has_gradients, dynamic=(0,) * beside.is_dynamic)
    return Program((leaf,), (Call(1, "neg", "torch.neg", {"input": Ref(0)}),), (Ref(1),))
