"""Measures throughput per CPU second, and compares it with NNSmith's. Run it on an idle machine.

python -m venv /tmp/nnsmith
/tmp/nnsmith/bin/pip install torch==2.13.0 numpy onnx onnxruntime
/tmp/nnsmith/bin/pip install --no-deps nnsmith==0.1.0
/tmp/nnsmith/bin/pip install z3-solver hydra-core hydra-colorlog multipledispatch appdirs
python benchmarks/speed.py --nnsmith /tmp/nnsmith/bin/python [PART...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import NamedTuple
from unittest.mock import patch

import psutil
import torch

from fuzzer import worker
from fuzzer.backends.registry import MAIN
from fuzzer.jobs import Fuzz, Scope, Target
from fuzzer.results import Result
from fuzzer.run.packing import PackRunner
from fuzzer.run.runner import Runner
from fuzzer.subject import Subject
from strategies.coverage import Coverage, add
from strategies.dtypes import ALL, name_of
from strategies.generate.sampling import stream
from strategies.generate.strategy import programs
from strategies.source.render import source

DISSENT = str(Path(sys.executable).with_name("dissent"))
# What NNSmith 0.1.0 draws for torch, by our names. It has complex dtypes too, which ONNX lacks.
NNSMITH_OPS = """
    relu gelu leaky_relu prelu sigmoid sin cos asin acos tan atan abs where add sub mul div maximum
    minimum eq gt lt logical_and logical_or logical_xor pow floor ceil clamp round sqrt log2 neg
    softmax max_pool2d avg_pool2d getitem pad expand batch_norm conv1d conv2d reshape flatten
    transpose interpolate squeeze sum min max mean argmin argmax tril triu linear cat to matmul
"""
NNSMITH_DTYPES = "float16 float32 float64 int8 int16 int32 int64 uint8 bool"
DTYPES = tuple(map(name_of, ALL))

Names = tuple[str, ...]


class Rates(NamedTuple):
    operators: float  # that are compared in a CPU second
    value_sets: float  # on which each of them runs, on average
    backend_share: float  # of the time
    memory: int


def process_tree() -> Iterable[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def cpu_seconds() -> float:
    """Return the CPU time of this process, its sandbox, and their finished compilers."""
    total = 0.0
    for process in process_tree():
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def memory() -> int:
    return sum(process.memory_full_info().pss for process in process_tree())


def nnsmith(options: argparse.Namespace, work: str) -> float:
    script = Path(__file__).with_name("nnsmith_rate.py")
    command = [options.nnsmith, script, work, str(options.seconds)]
    quiet = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    for _ in range(3):  # The probe that fills NNSmith's operator cache sometimes crashes.
        run = subprocess.run(command, capture_output=True, text=True, env=quiet)
        if run.returncode == 0:
            return float(run.stdout.split()[-1])
    sys.exit(run.stderr[-2000:])


def draw_rate(nodes: int, seconds: float) -> float:
    """Return the programs drawn per CPU second. Drawing includes running each call in eager."""
    start = time.process_time()
    for count, _ in enumerate(stream(programs(nodes=nodes), seed=1), 1):
        if (spent := time.process_time() - start) > seconds:
            return count / spent
    raise AssertionError("the stream has no end")


def warm_rates(
    backend: str, options: argparse.Namespace, ops: Names | None = None, dtypes: Names = DTYPES
) -> Rates:
    """Measure a backend once steering has warmed up. Naming the dtypes skips the sweep."""
    coverage: Coverage = {}

    def fuzz(seed: int, seconds: float) -> Result:
        job = Fuzz(
            Target(backend), seed, seconds, sys.maxsize, Scope(ops, dtypes), coverage=dict(coverage)
        )
        result = worker.perform(job, lambda: False)
        add(coverage, result.report.coverage)
        return result

    for seed in range(4):
        fuzz(seed, options.warm / 4)
    start = cpu_seconds()
    with patch.object(PackRunner, "screen", autospec=True, side_effect=PackRunner.screen) as screen:
        result = fuzz(4, options.seconds)
    rate = result.report.operators / (cpu_seconds() - start)
    members = [each for call in screen.call_args_list for each in call.args[1]]
    sets = [len({*map(id, (x.program, *x.variants))}) for x in members]
    mean_sets = fmean(sets, [len(x.program.calls) for x in members])
    rates = Rates(rate, mean_sets, result.backend_seconds / result.seconds, memory())
    worker.close()
    return rates


def generation(options: argparse.Namespace) -> None:
    ours, theirs = draw_rate(10, options.seconds), nnsmith(options, "generate")
    print(f"ten-operator programs: {ours:.0f}, NNSmith {theirs:.0f}: {ours / theirs:.1f}x")
    costs = {nodes: 1e3 / nodes / draw_rate(nodes, options.seconds / 3) for nodes in (10, 30, 100)}
    print("ms an operator:", ", ".join(f"{ms:.2f} at {nodes}" for nodes, ms in costs.items()))


def peers(options: argparse.Namespace) -> None:
    theirs = {"ops": tuple(NNSMITH_OPS.split()), "dtypes": tuple(NNSMITH_DTYPES.split())}
    for backend, limits in (("torchscript", {}), ("onnx-legacy", theirs)):
        ours, peer = warm_rates(backend, options, **limits).operators, nnsmith(options, backend)
        print(f"operators on {backend}: {ours:.0f}, NNSmith {peer:.0f}: {ours / peer:.1f}x")


def translators(options: argparse.Namespace) -> None:
    for backend in options.backend or MAIN:
        rate, sets, share, held = warm_rates(backend, options)
        print(
            f"{backend}: {rate:.1f} operators on {sets:.1f} value sets,"
            f" {share:.0%} in the backend,"
            f" {1e3 * (1 - share) / rate:.1f} ms of our own for each, {held / 1e9:.2f} GB"
        )


def unpacked(options: argparse.Namespace) -> None:
    with Runner(Target("inductor")) as runner:
        start = cpu_seconds()
        for count, program in enumerate(stream(programs(nodes=5), seed=1), 1):  # noqa: B007
            runner.judge(Subject(source(program)))
            if (spent := cpu_seconds() - start) > options.seconds:
                break
    print(f"inductor, one five-operator program a compile: {5 * count / spent:.1f} operators")


def workers(options: argparse.Namespace) -> None:
    counts = []
    for count in ("1", "2"):
        with tempfile.TemporaryDirectory() as folder:
            limits = ["--time", str(2 * options.seconds), "--workers", count, "--seed", "1"]
            command = [DISSENT, "fuzz", "-b", "onednn-off", *limits, "--json"]
            run = subprocess.run(command, cwd=folder, capture_output=True, check=True)
            counts.append(json.loads(run.stdout)["operators"])
    print(f"two workers against one, on onednn-off: {counts[1] / counts[0]:.2f}x")


def commands(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        campaign = [DISSENT, "fuzz", "-b", "tvm-fx", "--ops", "var", "--cases", "5"]
        subprocess.run(campaign, cwd=folder, capture_output=True, check=True)
        for argument in ("--help", "list"):
            times = []
            for _ in range(5):
                start = time.perf_counter()
                subprocess.run([DISSENT, argument], cwd=folder, capture_output=True, check=True)
                times.append(time.perf_counter() - start)
            print(f"dissent {argument}: {sorted(times)[2]:.2f} s")


PARTS = {f.__name__: f for f in (generation, peers, translators, unpacked, workers, commands)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--nnsmith", help="the Python of an environment that has NNSmith")
    parser.add_argument("--backend", action="append", help="in place of the main translators")
    parser.add_argument("--seconds", type=float, default=20, help="of each measurement")
    parser.add_argument("--warm", type=float, default=30, help="seconds of steering beforehand")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.parts:
        PARTS[name](options)
