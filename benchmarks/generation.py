"""Measures the validity and variety of drawn programs: python benchmarks/generation.py [COUNT]"""

import sys
import warnings
from collections import Counter

import torch
from torch.utils._pytree import tree_leaves

from fuzzer.subject import Subject, loaded
from strategies.catalogue.declarations import operators_with
from strategies.generate import strategy as generator
from strategies.generate.builder import Builder
from strategies.generate.sampling import stream
from strategies.program.model import Program
from strategies.source.render import source


def run(program: Program) -> list[torch.Tensor]:
    with loaded(Subject(source(program))) as module, torch.no_grad():
        outputs = tree_leaves(module.Model()(*module.get_inputs()))
    return [output for output in outputs if isinstance(output, torch.Tensor)]


def is_constant(tensor: torch.Tensor) -> bool:
    """Return whether the tensor has at most one distinct value, as an empty tensor does."""
    return tensor.double().nan_to_num().unique().numel() <= 1


def main(count: int) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    # A program does not record whether it was meant to contain NaN, so ask the builder that made
    # it.
    palettes = []
    finish = Builder.program
    Builder.program = lambda self, *more: (
        palettes.append(self.draw.profile.palette) or finish(self, *more)
    )

    seen, used = Counter(), Counter()
    sequences = set()
    for _, program in zip(range(count), stream(generator.programs(nodes=10), seed=0), strict=False):
        ops = tuple(call.op for call in program.calls)
        used.update(ops)
        seen["repeats"] += ops in sequences
        sequences.add(ops)
        try:
            outputs = run(program)
        except Exception:
            continue
        seen["ran"] += 1
        seen["constant"] += all(map(is_constant, outputs))
        if palettes[-1] != "nonfinite":
            seen["meant finite"] += 1
            seen["finite"] += all(output.isfinite().all() for output in outputs)

    print(f"{count} programs of ten calls")
    print(f"run in eager              {seen['ran'] / count:7.2%}")
    print(f"finite, if meant to be    {seen['finite'] / seen['meant finite']:7.2%}")
    print(f"repeated operator list    {seen['repeats'] / count:7.2%}")
    print(f"only constant or empty    {seen['constant'] / count:7.2%}")
    print(f"operators that appear     {len(used)} of {len(operators_with())}")
    print(f"the rarest                {used.most_common()[:-4:-1]}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5000)
