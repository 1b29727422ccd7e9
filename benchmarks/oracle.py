"""How often the oracle raises a false alarm, and how often it catches a small planted error.

python benchmarks/oracle.py --programs 10000
python benchmarks/oracle.py --programs 5000 --only features
"""

import argparse
import random
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fuzzer.backends.base import Backend, Traits, uncompiled
from fuzzer.observation.observe import BackendError, observe
from fuzzer.observation.values import Value
from fuzzer.oracle.reference import Reference
from fuzzer.oracle.replay.interception import Intercepting
from fuzzer.subject import Subject
from fuzzer.verdict import Outcome
from strategies.edits.modes import with_dynamic_shapes, with_gradients
from strategies.edits.value_sets import value_sets
from strategies.generate.sampling import sample, stream
from strategies.generate.strategy import programs
from strategies.semantics.call import AtenCall, is_ordinary, storage_of
from strategies.source.render import source

FLOATS = ("float16", "bfloat16", "float32", "float64")
TRAITS = Traits(writes_back=True, keeps_structure=True, trains=True)


class Wider(Intercepting):
    """Keeps every intermediate in float64, in a shadow of its storage."""

    def __init__(self) -> None:
        super().__init__()
        self.shadows: dict[tuple[torch.UntypedStorage, torch.dtype], Tensor] = {}

    def shadow(self, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor.clone()
        key, narrow = (tensor.untyped_storage(), tensor.dtype), storage_of(tensor)
        if key not in self.shadows or len(self.shadows[key]) != len(narrow):  # out= may resize
            self.shadows[key] = narrow.to(torch.float64, copy=True)
        wide = self.shadows[key]
        # A view of another dtype may have been written to.
        wide.copy_(wide.where(wide.to(tensor.dtype) == narrow, narrow))
        return wide.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def intercept(self, call: AtenCall) -> Any:
        is_plain = all(is_ordinary(each) and not each.is_neg() for each in call.operands)
        if call.operator.is_view or not is_plain:
            return call.run()
        if call.name == "local_scalar_dense":  # `item`
            return self.shadow(call.operands[0]).item()
        wide = call.without_outs().map(lambda tensor: self.shadow(tensor).clone())
        if (dtype := call.arguments.get("dtype")) and dtype.is_floating_point:
            wide = wide.having(dtype=torch.float64)
        results = values = call.results(returned := call.run())
        if call.name not in ("nan_to_num", "nextafter"):  # whose meaning depends on the dtype
            with suppress(RuntimeError):  # no float64 kernel
                values = wide.evaluate()
        for result, value in zip(results, values, strict=True):
            if result.shape == value.shape and is_ordinary(result):
                with suppress(RuntimeError):  # a result that overlaps itself
                    self.shadow(result).copy_(value)
                    result.copy_(value)
        return returned


class Reordered(Intercepting):
    """Adds the terms of a sum one by one from the last, and those of a product in reverse."""

    def intercept(self, call: AtenCall) -> Any:
        given = call.arguments
        if call.name in ("sum", "mean") and given["self"].is_floating_point() and not call.written:
            returned = call.run()
            if returned.is_floating_point() and given["self"].numel() > 1:
                returned.copy_(self.summed(call, returned))
            return returned
        match call.name:
            case "mm" | "bmm":
                call = call.having(self=given["self"].flip(-1), mat2=given["mat2"].flip(-2))
            case "addmm":
                call = call.having(mat1=given["mat1"].flip(-1), mat2=given["mat2"].flip(-2))
            case "baddbmm" | "addbmm":
                call = call.having(batch1=given["batch1"].flip(-1), batch2=given["batch2"].flip(-2))
            case "convolution" if given["groups"] == 1:
                channels = 0 if given["transposed"] else 1
                call = call.having(
                    input=given["input"].flip(1), weight=given["weight"].flip(channels)
                )
            case "softmax" | "log_softmax" if not call.written:
                return call.having(self=given["self"].flip(given["dim"])).run().flip(given["dim"])
            case "var" | "std" | "logsumexp" | "linalg_vector_norm" | "prod":
                dims = given.get("dim")
                dims = [dims] if isinstance(dims, int) else dims or range(given["self"].dim())
                call = call.having(self=given["self"].flip(list(dims)))
        return call.run()

    def summed(self, call: AtenCall, result: Tensor) -> Tensor:
        operand = call.arguments["self"].to(result.dtype)
        dims = list(call.arguments.get("dim") or range(operand.dim()))
        terms = operand.movedim(dims, list(range(len(dims)))).reshape(-1, result.numel()).flip(0)
        # Like eager, it accumulates 16-bit floats in float32.
        total = np.add.accumulate(
            terms.to(torch.promote_types(result.dtype, torch.float32)).numpy()
        )
        return torch.from_numpy(total[-1] / (len(terms) if call.name == "mean" else 1)).view(
            result.shape
        )


class Planted(TorchFunctionMode):
    """Makes the result of one call wrong: by 0.1% if it is float32, by 1 if it is an integer."""

    def __init__(self, floats: bool, victim: int | None) -> None:
        super().__init__()
        self.floats, self.victim, self.candidates = floats, victim, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not isinstance(result, Tensor) or not self.suits(result.dtype):
            return result
        self.candidates += 1
        if self.candidates - 1 != self.victim:
            return result
        return result * 1.001 if self.floats else result + 1

    def suits(self, dtype: torch.dtype) -> bool:
        if self.floats:
            return dtype == torch.float32
        return not dtype.is_floating_point and dtype != torch.bool


def under(mode: Callable[[], Any]) -> Backend:
    def run(model: nn.Module, inputs: list[Tensor]) -> Any:
        with mode():
            return model(*inputs)

    return Backend(uncompiled(run), traits=TRAITS, is_reference=True)


def subjects(dtypes: str, nodes: tuple[int, int], count: int, seed: int) -> Iterator[Subject]:
    for program in sample(programs(dtypes=dtypes, nodes=nodes), count, seed):
        yield Subject(source(program))


def featured(count: int, seed: int) -> Iterator[Subject]:
    """Yield programs with any features. Half are given gradients or dynamic shapes, if they can."""
    choose = random.Random(seed)
    for program in islice(stream(programs(nodes=(1, 16), features="all"), seed), count):
        dynamic = partial(with_dynamic_shapes, random=choose)
        change = choose.choice([with_gradients, dynamic, None, None])
        yield Subject(source((change and change(program)) or program))


def with_value_sets(count: int, seed: int) -> Iterator[Subject]:
    """Yield each program's value sets, as a campaign draws them, and print how many there were."""
    choose, total = random.Random(seed), 0
    # A campaign has about as many single calls as longer programs.
    kinds = (sample(programs(nodes=nodes), count // 2, seed) for nodes in (1, (2, 6)))
    for drawn in map(list, kinds):
        batches = (drawn[start : start + 16] for start in range(0, len(drawn), 16))
        sets = chain.from_iterable(value_sets(batch, choose) for batch in batches)
        for program, variants in zip(drawn, sets, strict=True):
            new = [each for each in variants if each is not program]
            total += len(new)
            yield from (Subject(source(each)) for each in new)
    print(f"{count} programs had {total} further value sets")


def false_alarms(
    name: str, drawn: Iterable[Subject], report: Callable[[Subject, str], None]
) -> None:
    modes = [Reordered] if name == "float64" else [Reordered, Wider]
    judged, alarms = dict.fromkeys(modes, 0), dict.fromkeys(modes, 0)
    for subject in drawn:
        reference = cache(partial(Reference, subject))
        for mode in modes:
            try:
                verdict = reference().judge(observe(subject, under(mode)), TRAITS)
                complaint = verdict.explanation if verdict.outcome is Outcome.FAIL else None
            except Exception as error:  # which a campaign would store, or count as our own fault
                if isinstance(error, BackendError) and reference().excuses():
                    continue
                complaint = repr(error.__cause__ or error)
            judged[mode] += 1
            if complaint:
                alarms[mode] += 1
                report(subject, f"{mode.__name__}: {complaint}")
    for mode in modes:
        print(f"{name}, {mode.__name__}: {alarms[mode]} alarms in {judged[mode]} programs")


def catches(dtypes: str, count: int, seed: int, report: Callable[[Subject, str], None]) -> None:
    """Counts the programs in which the planted error changes any bit of any result."""
    choose, floats = random.Random(seed).randrange, dtypes == "float32"
    changed = caught = 0
    for subject in subjects(dtypes, (1, 4), count, seed):
        reference, census = Reference(subject), Planted(floats, None)
        observe(subject, under(lambda: census))  # noqa: B023
        if not census.candidates:
            continue
        planted = Planted(floats, choose(census.candidates))
        try:
            seen = observe(subject, under(lambda: planted))  # noqa: B023
        except BackendError:
            continue  # an index that is off by one may be out of range
        if all(map(Value.is_identical, seen.values.values(), reference.expected.values.values())):
            continue
        changed += 1
        if reference.judge(seen, TRAITS).outcome is Outcome.FAIL:
            caught += 1
        else:
            report(subject, f"missed the error in call {planted.victim}")
    print(f"{dtypes}, planted: {caught} of {changed} caught ({caught / max(changed, 1):.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=10_000, help="for each measurement")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--only", choices=[*FLOATS, "features", "values", "planted"], help="one measurement"
    )
    parser.add_argument("--keep", type=Path, help="a folder for the programs that are misjudged")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")

    def report(subject: Subject, complaint: str) -> None:
        if options.keep:
            options.keep.mkdir(parents=True, exist_ok=True)
            path = options.keep / f"{len(list(options.keep.iterdir()))}.py"
            path.write_text(f"# {complaint}\n{subject.source}")

    for offset, dtype in enumerate(FLOATS):
        if options.only in (None, dtype):
            drawn = subjects(dtype, (1, 10), options.programs, options.seed + offset)
            false_alarms(dtype, drawn, report)
    if options.only in (None, "features"):
        false_alarms("features", featured(options.programs, options.seed), report)
    if options.only in (None, "values"):
        false_alarms("value sets", with_value_sets(options.programs, options.seed), report)
    if options.only in (None, "planted"):
        for dtypes in ("float32", "int8,uint8,int16,int32,int64"):
            catches(dtypes, options.programs, options.seed, report)


if __name__ == "__main__":
    main()
