"""Times `dissent check` on whole networks.

    python benchmarks/own_model.py [NAME...]

`resnet` and `encoder` each contain one real bug. They must shrink to at most three operators, in
the right submodule, within five minutes. `bert` passes, and must take at most twice the time and
memory of a bare export and run. It downloads BERT-base from the Hugging Face hub.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from fuzzer.backends.registry import telemetry_off

MAX_NODES, MAX_SECONDS, MAX_RATIO = 3, 300, 2
DISSENT = str(Path(sys.executable).with_name("dissent"))
BERT = "google-bert/bert-base-uncased"

BARE = """
import sys

import torch
from fuzzer.hub import examples, loading

model, inputs = loading.model(sys.argv[1]), examples.inputs(sys.argv[1])
torch.onnx.export(model, kwargs=inputs, verbose=False)(**inputs)
"""

IMPORTS = """
import torch
import torch.nn.functional as F
from torch import nn
"""

# ResNet-18. One late shortcut pools as in ResNet-D, but with `divisor_override`.
RESNET = """
class Block(nn.Module):
    def __init__(self, before, width, pools=False):
        super().__init__()
        stride = 1 if before == width else 2
        self.conv1 = nn.Conv2d(before, width, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.downsample = None if stride == 1 else nn.Sequential(
            *([nn.AvgPool2d(2, divisor_override=3)] if pools else []),
            nn.Conv2d(before, width, 1, 1 if pools else 2, bias=False),
            nn.BatchNorm2d(width),
        )

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += x if self.downsample is None else self.downsample(x)
        return self.relu(out)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.relu = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512, pools=True), Block(512, 512))
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(512, 1000)
        self.eval()

    def forward(self, x):
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(torch.flatten(self.avgpool(x), 1))


def get_inputs():
    return [torch.randn(1, 3, 224, 224)]
"""

# A six-layer encoder. Five layers are torch's own, and one scales a residual with `alpha`.
ENCODER = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(1000, 256)
        self.positions = nn.Parameter(torch.randn(64, 256))
        layer = nn.TransformerEncoderLayer(256, 8, 1024, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 6, enable_nested_tensor=False)
        self.encoder.layers[4] = ScaledResidual(256, 8, 1024, batch_first=True)
        self.head = nn.Linear(256, 10)
        self.eval()

    def forward(self, tokens):
        x = self.embedding(tokens) * 16.0 + self.positions
        return self.head(self.encoder(x).mean(1))


class ScaledResidual(nn.TransformerEncoderLayer):
    def forward(self, x, **masks):
        x = self.norm1(x + self.self_attn(x, x, x, need_weights=False)[0])
        return self.norm2(torch.add(x, self.linear2(F.gelu(self.linear1(x))), alpha=0.5))


def get_inputs():
    return [torch.randint(1000, (2, 64))]
"""


class Network(NamedTuple):
    source: str
    backend: str
    submodule: str


NETWORKS = {
    "resnet": Network(RESNET, "onnx", "layer4.0.downsample.0"),
    "encoder": Network(ENCODER, "tvm-export", "encoder.layers.4"),
}


def meets_target(name: str) -> bool:
    network = NETWORKS[name]
    with TemporaryDirectory() as folder:
        Path(folder, "model.py").write_text(IMPORTS + network.source)
        command = [DISSENT, "check", "model.py"]
        options = ["-b", network.backend, "--shrink", "--db", "dissent.db", "--json"]
        start = time.monotonic()
        done = subprocess.run(command + options, cwd=folder, stdout=subprocess.PIPE, check=False)
        seconds = time.monotonic() - start
    found = json.loads(done.stdout)
    print(f"{name} on {network.backend}: {seconds:.0f} s at load {os.getloadavg()[0]:.1f}")
    for key in ("verdict", "explanation", "title", "nodes", "submodule", "not_shrunk"):
        if found.get(key) is not None:
            print(f"  {key}: {found[key]}")
    is_found = found.get("submodule") == network.submodule and found["failure"] is not None
    return is_found and found["nodes"] <= MAX_NODES and seconds <= MAX_SECONDS


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak over all its processes, counting a shared page once


def cost_of(*command: str) -> Cost:
    """Run a command that must succeed, and sample it and its descendants meanwhile."""
    start, peak, cpu = time.monotonic(), 0, {}
    root = psutil.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | telemetry_off())
    while root.poll() is None:
        memory = 0
        with suppress(psutil.Error):
            for process in (root, *root.children(recursive=True)):
                cpu[process] = sum(process.cpu_times()[:2])
                memory += process.memory_full_info().pss
        peak = max(peak, memory)
        time.sleep(0.25)
    if root.returncode:
        sys.exit(f"{command[0]} exited with status {root.returncode}")
    return Cost(time.monotonic() - start, sum(cpu.values()), peak / 2**20)


def passes_cheaply() -> bool:
    fetch = f"from fuzzer.hub import loading; print(loading.fetch({BERT!r}))"
    folder = subprocess.check_output([sys.executable, "-c", fetch], text=True).strip()
    bare = cost_of(sys.executable, "-c", BARE, folder)
    checked = cost_of(DISSENT, "check", f"hf:{BERT}", "-b", "onnx")
    print(f"bert on onnx at load {os.getloadavg()[0]:.1f}")
    for name, ours, theirs in zip(Cost._fields, checked, bare, strict=True):
        print(f"  {name}: {ours:.0f} checked, {theirs:.0f} bare, {ours / theirs:.2f}x")
    return all(ours <= MAX_RATIO * theirs for ours, theirs in zip(checked, bare, strict=True))


if __name__ == "__main__":
    names = sys.argv[1:] or [*NETWORKS, "bert"]
    met = [passes_cheaply() if name == "bert" else meets_target(name) for name in names]
    sys.exit(not all(met))
