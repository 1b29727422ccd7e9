"""Prints NNSmith's throughput. speed.py runs this script in NNSmith's own environment."""

import itertools
import resource
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import nnsmith
import onnx
import torch
from nnsmith.cli.fuzz import FuzzingLoop
from omegaconf import OmegaConf

work, seconds = sys.argv[1], float(sys.argv[2])
# One of NNSmith's models once asked for 44 GB.
resource.setrlimit(resource.RLIMIT_AS, (12 << 30, 12 << 30))
torch.set_num_threads(1)
# NNSmith 0.1.0 was written for older ONNX packages.
torch.onnx.export = partial(torch.onnx.export, dynamo=False)
onnx._serialize = lambda model: model.SerializeToString()

config = OmegaConf.load(Path(nnsmith.__file__).with_name("config") / "main.yaml")
config.model.type = "onnx" if work == "onnx-legacy" else "torch"
config.backend.type = "onnxruntime" if work == "onnx-legacy" else "torchjit"
config.mgen.max_nodes = 10 if work == "generate" else 5
with tempfile.TemporaryDirectory() as folder:
    config.fuzz.root, config.fuzz.seed = f"{folder}/reports", 1
    loop = FuzzingLoop(config)
    done, rate, start = 0, 0.0, time.process_time()
    for seed in itertools.count():
        with suppress(Exception):
            case = loop.make_testcase(seed)
            if work != "generate":
                loop.validate_and_report(case)
            done += 1 if work == "generate" else config.mgen.max_nodes
        if (spent := time.process_time() - start) > seconds:
            # The last test is not counted, because one in several hundred takes half a minute.
            break
        rate = done / spent
print(rate)
