"""The file job, which takes a suspect to one named ending.

The steps are ordered by cost. A suspect is reproduced, its first wrong stage is found, and it is
cut there. If it is then recognised, the job stops. Only a new failure is polished, at that stage,
and then confirmed on the whole backend.
"""

import json
import math
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice

from fuzzer.backends.base import UnavailableError
from fuzzer.case import read_case
from fuzzer.filing.finding import finding, sighting, undescribed, with_changes_first
from fuzzer.filing.reduction import Reduction
from fuzzer.filing.suspects import suspect
from fuzzer.identity.evidence import Evidence
from fuzzer.identity.flakiness import fails_on_anything, is_steady, of_any_program
from fuzzer.identity.ignored import ignored_argument
from fuzzer.identity.inference import infer
from fuzzer.identity.limits import documented
from fuzzer.identity.recognition import recognise
from fuzzer.jobs import File, Suspect
from fuzzer.reach import Aim
from fuzzer.results import Ending, Faulted, Filed, New, NotReproduced, Recognised, Unfinished
from fuzzer.run.confirmation import confirm
from fuzzer.run.packing import PackRunner, modes_of, subject_of
from fuzzer.run.runner import Runner
from fuzzer.sandbox.errors import Stopped
from fuzzer.shrink.phases import CUTS, POLISH
from fuzzer.shrink.shrinker import Phase
from fuzzer.triggers.known import KnownTrigger, decode_known, echoed, resembled
from fuzzer.triggers.symptom import symptom_of
from fuzzer.triggers.trigger import Trigger
from fuzzer.verdict import Kind, Outcome, Verdict
from strategies.eager.decomposition import pieces
from strategies.eager.trace import Trace, trace
from strategies.edits.variants import plainer
from strategies.program.model import Call, Program, Ref

MAX_RUNS = 400  # of the backend for one suspect, after which it is stored as it is
_FIRST_TRIES = 4  # to see a suspect fail again
_MAX_OTHERS = 3  # other failures, met in one shrink, that are queued
_STRUCTURAL = (Kind.DTYPE, Kind.SHAPE)


def file_suspect(job: File, runner: Runner) -> Filed:
    filing = Filing(runner, decode_known(job.known), job.seconds, job.suspect.runs)
    filing.passed.update(json.loads(job.suspect.passed))
    with runner.speedups(not job.as_shipped):
        filed = filing.run(read_case(job.suspect.case).program)
        if isinstance(filed.ending, New) and job.aim.goals:
            return replace(filed, ending=_relocated(filed.ending, runner, job.aim))
    if isinstance(filed.ending, Unfinished) and not filing.has_reproduced:
        return replace(filed, ending=Unfinished(job.suspect))
    return filed


def _relocated(new: New, runner: Runner, aim: Aim) -> New:
    """The finding is confirmed, so it is kept whatever happens here."""
    try:
        return replace(new, finding=with_changes_first(runner, new.finding, aim))
    except (Stopped, UnavailableError):
        return new
    except Exception:
        return replace(new, fault=traceback.format_exc())


class Filing:
    """The work on one suspect."""

    def __init__(
        self,
        runner: Runner,
        known: Sequence[KnownTrigger],
        seconds: float = math.inf,
        runs: int = 0,
        watch: Callable[[Program], None] = lambda program: None,
    ) -> None:
        """`runs` were spent on it before a pause. `watch` is shown each simpler program."""
        self.passed: set[str] = set()  # the digests of candidates that are known to pass
        self._runner, self._known, self._watch = runner, known, watch
        self._deadline = time.monotonic() + seconds
        self._first_run = runner.runs - runs
        # Packs get the quick oracle, since the program that is kept is also judged alone.
        self._packs = PackRunner(runner, quick=True)
        self._best: tuple[Trace, Verdict] | None = None  # to hand back if the job is paused
        self._others: list[Suspect] = []

    def run(self, program: Program) -> Filed:
        """Return what came of a program. Only a backend that cannot run makes this raise."""
        try:
            ending = self._ending(trace(program))
        except Stopped:
            ending = self._paused(program)
        except UnavailableError:
            raise
        except Exception:
            ending = Faulted(traceback.format_exc())
        if isinstance(ending, New):
            ending = replace(ending, finding=replace(ending.finding, runs=self._runs))
        return Filed(ending, tuple(self._others), self._runs)

    @property
    def has_reproduced(self) -> bool:
        return self._best is not None

    @property
    def _runs(self) -> int:
        return self._runner.runs - self._first_run

    def _ending(self, first: Trace, *, may_descend: bool = True) -> Ending:
        reduced = self._reduced(first)
        if not isinstance(reduced, Reduction):
            return reduced
        if self._runner.owner() is not self._runner:
            return self._on_owner(reduced.best.program, first.program)
        return self._confirmed(reduced, may_descend)

    def _reduced(self, first: Trace) -> Reduction | Ending:
        """Return the polished program, unless it passes or is known."""
        verdict, misses = self._reproduce(first.program)
        if verdict.outcome is not Outcome.FAIL:
            return NotReproduced()
        if noise := self._as_noise(first, verdict, misses):
            return noise
        self._best = first, verdict
        evidence = Evidence(self._packs, first, verdict)
        # A wrong result of several calls may hold several bugs, so it is cut before the lookup.
        is_plain = len(first.program.calls) <= 1 and not first.program.options
        is_looked_up = is_plain or not verdict.is_wrong_result
        if is_looked_up and (known := self._recognised(evidence)):
            return known
        stage, tries = evidence.blame.stop_after, 1 + 4 * misses
        # A cut may expose a known failure. Any other edit that does so has slid into it.
        cutting = self._shrink(Reduction(evidence, first, stage, tries, (), self.passed), [CUTS])
        cut = cutting.best
        if cause := cutting.upstream():
            self.passed.clear()
            return self._reduced(cause)
        if cut is not first:
            shown = verdict if stage else cutting.predicate.verdict
            if known := self._recognised(Evidence(self._packs, cut, shown, stage)):
                return known
        elif not is_looked_up and (known := self._recognised(evidence)):
            return known
        others = {*self._known} - {*echoed(self._known, cut)}
        avoided = [each.trigger for each in others if not each.trigger.matches(cut)]
        polish = self._shrink(Reduction(evidence, cut, stage, tries, avoided, self.passed), POLISH)
        if stage and polish.best is not first and not self._packs.alone(polish.best.program).kind:
            # The stage fails for a reason of its own, which the whole backend does not share.
            self.passed.clear()
            return self._shrink(
                Reduction(evidence, first, None, tries, avoided, self.passed), POLISH
            )
        return polish

    def _reproduce(self, program: Program) -> tuple[Verdict, int]:
        """Return the program's verdict, and how often it passed before it gave that."""
        for misses in range(_FIRST_TRIES):
            verdict = self._packs.alone(program, again=True)
            if verdict.outcome is not Outcome.PASS:
                return verdict, misses
            if self._runner.uses_speedups:  # One may hide the failure, so file it without any.
                self._drop_speedups()
                return self._reproduce(program)
        return verdict, _FIRST_TRIES

    def _drop_speedups(self) -> None:
        """Go on without any, and forget the verdicts that were reached with them."""
        self._runner.uses_speedups = False
        self._packs = PackRunner(self._runner, quick=True)
        self.passed.clear()

    def _shrink(self, reduction: Reduction, phases: Sequence[Phase]) -> Reduction:
        try:
            # The time is checked only after a gain, so that every turn makes progress.
            for best in reduction.steps(phases, lambda: self._runs < MAX_RUNS):
                self._best = best, reduction.start.verdict
                self._watch(best.program)
                if time.monotonic() > self._deadline:
                    raise Stopped
        finally:
            self._queue(reduction.other_bugs())
        return reduction

    def _queue(self, others: Iterable[tuple[Trace, Verdict]]) -> None:
        for other, verdict in islice(others, _MAX_OTHERS):
            if not any(resembled(self._known, other, verdict)):
                self._others.append(suspect(other, verdict, self._runner.target, self._known))

    def _paused(self, program: Program) -> Unfinished:
        best, verdict = self._best or (trace(program), Verdict(Outcome.FAIL, Kind.VALUE))
        paused = suspect(best, verdict, self._runner.target, self._known)
        return Unfinished(replace(paused, runs=self._runs, passed=json.dumps(sorted(self.passed))))

    def _recognised(self, evidence: Evidence) -> Recognised | None:
        if not (found := recognise(evidence, self._known)):
            return None
        self._queue([found.rest] if found.rest else [])
        if not found.is_new_trigger:
            return Recognised(found.failure)
        seen = sighting(self._runner, found.trace, found.trigger, evidence.verdict)
        return Recognised(found.failure, (seen,))

    def _as_noise(self, first: Trace, verdict: Verdict, misses: int) -> Ending | None:
        """Return an ending if the backend fails now and then on any program."""
        trigger = of_any_program(verdict)
        failure = next((each.failure for each in self._known if each.trigger == trigger), None)
        if failure is None:
            return self._new_noise(first, verdict) if misses else None
        is_noise = misses or not is_steady(self._packs, first.program, math.inf)
        return Recognised(failure) if is_noise else None

    def _new_noise(self, trace: Trace, verdict: Verdict) -> New | None:
        if not (found := fails_on_anything(self._packs, trace.program, verdict)):
            return None
        innocent, shown, rate = found
        return New(finding(Evidence(self._packs, innocent, shown), of_any_program(shown), (), rate))

    def _on_owner(self, shrunk: Program, first: Program) -> Ending:
        """File a stand-in's failure on the backend that it stands in for."""
        owner = self._runner.owner()
        # A read out of bounds can be right by chance, especially with few and plain values.
        for program in (shrunk, first):
            if owner.judge(subject_of(program)).outcome is not Outcome.PASS:
                filed = Filing(owner, self._known).run(program)
                self._others += filed.suspects
                return filed.ending
        wrong = f"{self._runner.target.backend} is wrong where {owner.target.backend} is right"
        return Faulted(f"{wrong}:\n{subject_of(shrunk).source}")

    def _confirmed(self, reduction: Reduction, may_descend: bool) -> Ending:
        """Confirm a polished program on the backend as it is shipped, and describe its failure."""
        best, first, is_minimal = reduction.best, reduction.start.trace, self._runs < MAX_RUNS
        if not best.program.calls and reduction.predicate.holds_alone(cloned := _cloning(best)):
            best = cloned  # It is the input that matters, and not that it is returned.
        # Its script is run too, so a failure that has shown every time needs only one run here.
        enough = 1 if reduction.predicate.may_pack else 2
        verdict, rate = confirm(self._runner, subject_of(best.program), enough=enough)
        if verdict.outcome is not Outcome.FAIL and best is not first:
            if self._runner.uses_speedups:  # One may have led the shrinker astray.
                self._drop_speedups()
                return self._ending(first, may_descend=may_descend)
            best, is_minimal = first, False
            verdict, rate = confirm(self._runner, subject_of(best.program))
        if verdict.outcome is not Outcome.FAIL:
            return NotReproduced()
        evidence = Evidence(self._packs, best, verdict, reduction.start.blame.stop_after)
        try:
            return self._described(evidence, reduction, rate, is_minimal, may_descend)
        except (Stopped, UnavailableError):
            raise
        except Exception:
            plain = undescribed(self._runner.build, self._runner.target, best, verdict, rate)
            return New(replace(plain, minimized=is_minimal), fault=traceback.format_exc())

    def _described(
        self,
        evidence: Evidence,
        reduction: Reduction,
        rate: float,
        is_minimal: bool,
        may_descend: bool,
    ) -> Ending:
        best, predicate = evidence.trace, reduction.predicate
        is_flaky = rate < 1 or not is_steady(self._packs, best.program)
        if is_flaky and (noise := self._new_noise(best, evidence.verdict)):
            return noise
        if any(resembled(self._known, best, evidence.verdict)) and (
            known := self._recognised(evidence)
        ):
            return known
        trigger, limit = documented(best, predicate, self._runner.traits.limits) or (None, None)
        if trigger is None:
            inferred = infer([*reduction.failing, best], predicate, evidence.verdict)
            ignored = ignored_argument(best, inferred, evidence.verdict)
            trigger = replace(inferred, origin=evidence.origin, ignored=ignored)
            if may_descend and (inner := self._descended(evidence, trigger)):
                return inner
        passing = next((x.program for x in plainer(best) if x.digest in self.passed), None)
        described = finding(evidence, trigger, evidence.frames(passing), rate)
        return New(replace(described, minimized=is_minimal, documented=limit))

    def _descended(self, outer: Evidence, trigger: Trigger) -> Ending | None:
        """File the failure under an operator that the call comes down to, if that one is at fault.

        For example, a backend that computes `glu` with its faulty `sigmoid` has one bug.
        """
        program, is_eager = outer.trace.program, self._runner.traits.is_eager
        # A compiler may fuse several calls, so only a device is sure to run each piece as it is.
        is_single = len(program.calls) == 1 and not modes_of(program)
        if outer.verdict.kind is Kind.TIMEOUT or program.invalid or not (is_eager or is_single):
            return None
        parts = list(pieces(program, eager=is_eager))
        verdicts = self._packs.packed([part.program for part in parts])
        for part, verdict in zip(parts, verdicts, strict=True):
            # A wrong dtype or shape inside can surface as anything outside.
            could_cause = symptom_of(verdict) == trigger.symptom or verdict.kind in _STRUCTURAL
            inside = Evidence(self._packs, part, verdict, outer.blame.stop_after)
            if could_cause and outer.runs_code_of(inside):
                self.passed.clear()
                inner = self._ending_of_part(part)
                if isinstance(inner, New | Recognised):
                    seen = sighting(self._runner, outer.trace, trigger, outer.verdict)
                    return replace(inner, sightings=(*inner.sightings, seen))
        return None

    def _ending_of_part(self, part: Trace) -> Ending:
        """If the job is paused meanwhile, it hands back the confirmed whole, and not the part."""
        whole, self._deadline = self._best, math.inf
        try:
            return self._ending(part, may_descend=False)
        finally:
            self._best = whole


def _cloning(returned: Trace) -> Trace:
    program = returned.program
    clone = Call(program.next_id, "clone", "torch.clone", {"input": program.outputs[0]})
    return trace(replace(program, calls=(clone,), outputs=(Ref(clone.id),)))
