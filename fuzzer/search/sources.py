"""The sources of a fuzz job. Each is one way to draw a batch of programs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, count, islice
from random import Random

from fuzzer.backends.base import UnavailableError
from fuzzer.case import program_of
from fuzzer.jobs import DEFAULT_MODES, Fuzz, Mode
from fuzzer.like.uses import programs_of
from fuzzer.run.packing import modes_of
from fuzzer.run.runner import Runner
from fuzzer.search.aiming import Aiming
from fuzzer.search.batches import CALLS, Batch, Batcher, Source
from fuzzer.search.features import draw_features, mode_shares, offered_features
from fuzzer.search.options import draw_options
from fuzzer.search.steering import Steering
from fuzzer.search.sweep import Sweep
from fuzzer.triggers.known import echoed
from strategies.catalogue.declarations import operators_with
from strategies.eager.facts import Fact, Property
from strategies.eager.guard import guarded, holding
from strategies.eager.inspection import program_facts
from strategies.eager.trace import Trace, trace
from strategies.edits.invalid import as_invalid, spoiled
from strategies.edits.mutation import is_light, mutants
from strategies.encoding import from_json
from strategies.features import NO_FEATURES, Feature, Features
from strategies.generate.menu import Menu
from strategies.generate.sampling import ExhaustedError, stream
from strategies.generate.strategy import Bias, dtypes_of, menu_of, programs
from strategies.generate.themes import draw_theme
from strategies.program.model import Program

Programs = Iterator[Program]

_PROGRAMS_A_THEME = 4
# Rates of writes for themes. An early stage removes and reorders writes, and generates no code.
_FEW_WRITES, _WRITES, _MANY_WRITES = (0, 0, 0, 1), (0, 0, 1, 3), (0, 3, 6, 6)
_WITH_FEATURES = (3, 8)  # calls, of which sizes, tests and the bodies of functions take several
_CANDIDATES = 32  # that are tried in one child process
_INVALID_ROUNDS = 50
_SPECIAL = {Fact(Property.NO_INPUTS), Fact(Property.RETURNS_INPUT)}


class Sources:
    def __init__(
        self, job: Fuzz, runner: Runner, steering: Steering, aiming: Aiming, random: Random
    ) -> None:
        self._job, self._runner, self._steering, self._random = job, runner, steering, random
        self._aiming, self._leads = aiming, list(job.leads)
        scope = self._scope = job.scope
        self._batcher = Batcher(steering, random)
        traits = runner.traits
        offered = {Mode.PLAIN: True, Mode.BACKWARD: traits.trains, Mode.DYNAMIC: traits.dynamic}
        self._modes = [mode for mode in scope.modes if offered.get(mode)]
        if not self._modes and Mode.INVALID not in scope.modes:
            raise UnavailableError(f"It has no {' or '.join(scope.modes)} mode.")
        self._features = offered_features(job, traits)
        self._early = runner.quick_stage()
        writes = 5 if traits.writes_back else 1.5
        self._bias = Bias(
            steering.proven(),
            steering.cautious,
            traits.formats,
            writes,
            unreturned=0.5 if traits.writes_back else 0,
            tupled=0,  # A tuple of one would need a compile of its own, so one source draws it.
        )
        self.operators = operators_with(self._features)
        is_swept = scope.dtypes is None and not scope.features and Mode.PLAIN in scope.modes
        swept = scope.ops or [name for name, each in self.operators.items() if each.stands_alone]
        self.sweep = Sweep(swept if is_swept else (), steering, random)

    def available(self) -> dict[str, Source]:
        """Return the sources that suit the job and the backend, by name."""
        scope, modes = self._scope, self._modes
        has_options = scope.draws_options and bool(self._runner.options)
        any_features = Source(self._with_features), self._features
        sweep_share = 0 if scope.focus or scope.like or self._leads else 0.6
        general: dict[str, tuple[Source, object]] = {
            "sweep": (Source(self._swept, 2, sweep_share), not self.sweep.progress.is_done),
            "calls": (self._source(self._calls), True),
            "plain": (self._source(self._plain, 2), True),
            "themes": (self._source(self._themed, 1.5), True),
            "patterns": (self._source(self._patterns), True),
            "alone": (Source(self._alone, 0.3), True),
            "features": any_features,
            "gradients": (self._source(self._mixed, 0.7, Mode.BACKWARD), Mode.BACKWARD in modes),
            "dynamic": (self._source(self._mixed, 0.7, Mode.DYNAMIC), Mode.DYNAMIC in modes),
            "options": (Source(self._with_options, 0.7), has_options),
            "early stage": (Source(self._stopping_early, 2.5), self._early),
            "mutants": (Source(self._near_failures, 0.5), self._parents),
        }
        offers: dict[str, tuple[Source, object]] = (
            {"features": any_features} if scope.features else general
        )
        aimed = self._aiming.parents()
        offers["focus"] = Source(partial(self._aimed, aimed), share=0.7), aimed
        offers["corpus"] = Source(self._followed, share=0.2 if aimed else 0.6), self._leads
        offers["like"] = Source(self._like, 3, share=0.3), scope.like
        found = {name: source for name, (source, suits) in offers.items() if suits and modes}
        return found | (
            {"invalid": Source(self._invalid, 3)} if Mode.INVALID in scope.modes else {}
        )

    def _source(
        self, drawn: Callable[[], Programs], promise: float = 1, mode: Mode | None = None
    ) -> Source:
        def draw(most: int) -> Batch:
            return Batch(self._batcher.filled(drawn(), most, mode or self._mode()))

        return Source(draw, promise)

    def _mode(self) -> Mode:
        return Mode.PLAIN if Mode.PLAIN in self._modes else self._random.choice(self._modes)

    @cached_property
    def _menu(self) -> Menu:
        return menu_of(self._scope.ops or operators_with(), self._bias)

    def _stream(
        self, nodes: tuple[int, int], bias: Bias, features: Features = NO_FEATURES
    ) -> Programs:
        strategy = programs(self._scope.ops, self._scope.dtypes, nodes, bias, features)
        return stream(strategy, self._random.getrandbits(64))

    def _calls(self) -> Programs:
        weights, curious = self._steering.untried(), self._steering.curious
        overloads = 0.2 * (Feature.EXTRA_OPS in self._features)
        bias = Bias(weights, curious, self._bias.formats, overloads=overloads, tupled=0)
        return self._stream((1, 1), bias)

    def _plain(self) -> Programs:
        return self._stream((3, 6), self._bias)

    def _patterns(self) -> Programs:
        return self._stream((2, 8), replace(self._bias, patterns=40))

    def _themed(self, rates: Sequence[float] = (), features: Features = NO_FEATURES) -> Programs:
        """`rates` are the themes' rates of writes."""
        rates = rates or (_WRITES if self._runner.traits.writes_back else _FEW_WRITES)
        dtypes = dtypes_of(self._scope.dtypes)
        while True:
            theme = draw_theme(self._random, self._menu, dtypes, self._random.choice(rates))
            nodes = _WITH_FEATURES if features else self._random.choice(((2, 4), (3, 7)))
            themed = self._stream(nodes, replace(self._bias, theme=theme), features)
            try:
                yield from islice(themed, _PROGRAMS_A_THEME)
            except ExhaustedError:  # The operators that were asked for take none of its dtypes.
                yield next(self._plain())

    def _mixed(self) -> Programs:
        return self._random.choice((self._calls, self._plain, self._themed, self._patterns))()

    def _swept(self, most: int) -> Batch:
        return Batch(self.sweep.batch(min(most, CALLS))[:most])

    def _alone(self, most: int) -> Batch:
        """Return one program, and preferably one whose form a pack would hide."""
        drawn = self._stream((0, 3), replace(self._bias, tupled=0.3))
        traces = self._batcher.filled(drawn, 8, self._mode())
        return Batch([max(traces, key=lambda each: len(program_facts(each.program) & _SPECIAL))])

    def _with_options(self, most: int) -> Batch:
        options, cost = draw_options(self._runner.options, self._steering, self._random)
        return Batch(self._batcher.filled(self._mixed(), most, self._mode(), options, cost))

    def _with_features(self, most: int) -> Batch:
        features = draw_features(self._features, self._random)
        (mode,) = self._random.choices(self._modes, [mode_shares(features)[m] for m in self._modes])
        nodes = (6, 24) if Feature.BLOCKS in features else _WITH_FEATURES
        drawn = self._stream(nodes, self._bias, features)
        # Blocks have a structure of their own, and few of a theme's operators take complex numbers.
        if features.isdisjoint({Feature.BLOCKS, Feature.COMPLEX}):
            drawn = chain.from_iterable(zip(drawn, self._themed(features=features), strict=True))
        return Batch(self._batcher.filled(drawn, most, mode))

    def _stopping_early(self, most: int) -> Batch:
        """Return programs of several calls for the quick stage, which rewrites whole graphs."""
        assert self._early
        themed = self._source(partial(self._themed, _MANY_WRITES))
        plain, patterns = self._source(self._plain), self._source(self._patterns)
        kinds = {themed.draw: 3, plain.draw: 3, patterns.draw: 1}
        kinds[self._with_features] = bool(self._features)
        (draw,) = self._random.choices([*kinds], [*kinds.values()])
        return Batch(draw(most).traces, self._early.name)

    @cached_property
    def _parents(self) -> list[Program]:
        """The stored failures whose mutants would stay within what the job may draw."""
        scope = self._scope
        if scope.dtypes or scope.features is not None or scope.modes != DEFAULT_MODES:
            return []
        cases = (program for program in map(program_of, self._job.parents) if not program.invalid)
        kept = (x if scope.draws_options else replace(x, options=()) for x in cases)
        ops = set(scope.ops or self.operators)
        return [x for x in kept if ops >= {call.op for call in x.calls} and is_light(x)]

    def _near_failures(self, most: int) -> Batch:
        """Return mutants of stored failures, except those that would only show them again."""
        traces = self._mutated(self._parents, most).traces
        return Batch([x for x in traces if not echoed(self._steering.known, x)] or traces[:1])

    def _like(self, most: int) -> Batch:
        assert self._scope.like
        parents = [*filter(self._is_offered, programs_of(self._scope.like))]
        return self._mutated(parents, most) if parents else self._source(self._plain).draw(most)

    def _followed(self, most: int) -> Batch:
        """Return the next leads as they are."""
        programs: list[Program] = []
        while self._leads and len(programs) < most and sum(len(x.calls) for x in programs) < CALLS:
            programs.append(from_json(self._leads.pop(0)))
        offered = {(x.name, value) for x in self._runner.options for value in x.values}
        fitting = [
            replace(x, options=tuple(filter(offered.__contains__, x.options))) for x in programs
        ]
        light = holding(is_light, [x for x in fitting if self._is_offered(x)])
        return Batch([*map(trace, light)], leads=len(programs))

    def _is_offered(self, program: Program) -> bool:
        """Whether the job may run a program's mode and features."""
        needs = {Mode.BACKWARD: program.has_gradients, Mode.DYNAMIC: program.is_dynamic}
        has_modes = all(mode in self._modes for mode in needs if needs[mode])
        return has_modes and all(call.op in self.operators for call in program.calls)

    def _aimed(self, parents: Sequence[Program], most: int) -> Batch:
        """Return mutants of the parents, or new programs in which one's operators are common."""
        parent = self._random.choice(parents)
        ops = [call.op for call in parent.calls if call.op in self._menu.weights]
        if not ops or self._random.random() < 0.5:
            return self._mutated(parents, most)
        own = programs(
            ops, self._scope.dtypes, len(ops), Bias(formats=self._bias.formats, tupled=0)
        )
        weight = sum(self._menu.weights.values()) / len(ops) / 4
        common = replace(self._bias, weights={**self._bias.weights, **dict.fromkeys(ops, weight)})
        kinds = stream(own, self._random.getrandbits(64)), self._stream((2, 4), common)
        mode = Mode.DYNAMIC if parent.is_dynamic else Mode.PLAIN
        mode = Mode.BACKWARD if parent.has_gradients else mode
        drawn = self._random.choice((kinds[0], *kinds))
        return Batch(self._batcher.filled(drawn, most, mode, parent.options))

    def _mutated(self, parents: Sequence[Program], most: int) -> Batch:
        """Return mutants of some parents that can share a pack."""
        modes = modes_of(self._random.choice(parents))
        alike = [parent for parent in parents if modes_of(parent) == modes]
        strategy = mutants(alike, self._menu, dtypes_of(self._scope.dtypes))
        candidates = stream(strategy, self._random.getrandbits(64))
        light = (holding(is_light, [*islice(candidates, _CANDIDATES)]) or alike for _ in count())
        return Batch(self._batcher.filled(chain.from_iterable(light), most))

    def _invalid(self, most: int) -> Batch:
        """Return calls that eager rejects. Each runs alone, since it is meant to raise."""
        steering, random = self._steering, self._random
        valid = self._stream((1, 1), replace(self._bias, formats=(), is_plain=True))
        for _ in range(_INVALID_ROUNDS):
            variants = [new for old in islice(valid, 12) for new in spoiled(old, random)]
            random.shuffle(variants)
            found = {_check_made(trace): trace for _, trace in guarded(as_invalid, variants)}
            if kept := [trace for trace in found.values() if steering.admits(trace, random)]:
                untried = [each for each in kept if not steering.has_tried(*_check_made(each))]
                return Batch((untried or kept)[:most])
        raise ExhaustedError("No invalid call can be drawn: eager checks none of those operators.")


def _check_made(trace: Trace) -> tuple[str, Fact]:
    return trace.program.calls[0].op, Fact(Property.INVALID, value=trace.program.invalid or "")
