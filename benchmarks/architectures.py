"""Writes the table by which failures are ranked: the calls that real architectures make.

    python benchmarks/architectures.py

Each architecture is built from a tiny configuration with random weights, so nothing is downloaded.
It is captured as `dissent check` captures a model: in inference, and in training with its loss.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import torch
from torch import nn

from fuzzer.capture.recorder import capture
from fuzzer.hub.loading import transformers
from fuzzer.subject import Subject
from strategies.catalogue.declarations import written
from strategies.eager.facts import Fact, Property, is_notable
from strategies.eager.trace import trace

TABLE = Path(__file__).parents[1] / "fuzzer/triggers/architectures.json"
# By the class that builds each. Within a task the best known come first, as they do in a reason.
TASKS = {
    "CausalLM": "llama gpt2 qwen2 mistral mixtral gemma2 phi3 gpt_neox gptj falcon bloom opt mamba"
    " olmoe mpt rwkv",
    "MaskedLM": "bert roberta deberta-v2 modernbert longformer mpnet convbert mobilebert",
    "Seq2SeqLM": "t5 bart m2m_100 switch_transformers",
    "ImageClassification": "resnet vit convnext swin mobilenet_v2 mobilevit efficientnet regnet"
    " dinov2 poolformer focalnet",
    "SemanticSegmentation": "segformer upernet mobilenet_v2",
    "ObjectDetection": "yolos",
    "DepthEstimation": "dpt glpn",
    "SpeechSeq2Seq": "whisper",
    "AudioClassification": "wav2vec2 wavlm wav2vec2-conformer",
}
FIRST = ("llama", "resnet", "bert", "vit", "whisper", "t5", "gpt2", "convnext")
TINY = {
    "hidden_size d_model n_embd embedding_size true_hidden_size intra_bottleneck_size": 32,
    "attention_hidden_size fusion_hidden_size output_hidden_size classifier_proj_size": 32,
    "intermediate_size d_ff encoder_ffn_dim decoder_ffn_dim ffn_dim word_embed_proj_dim": 32,
    "num_hidden_layers num_layers num_decoder_layers encoder_layers decoder_layers": 2,
    "num_attention_heads encoder_attention_heads decoder_attention_heads num_heads": 4,
    "num_key_value_heads num_experts_per_tok num_sparse_encoder_layers": 2,
    "num_local_experts num_experts rotary_dim attention_window": 4,
    "head_dim d_kv": 8,
    "vocab_size max_source_positions": 50,
    "pad_token_id decoder_start_token_id": 0,
    "bos_token_id eos_token_id": 2,
}
SPECIAL = {
    "dpt": dict(image_size=64, num_hidden_layers=4, backbone_out_indices=[0, 1, 2, 3]),
    "t5": dict(decoder_start_token_id=0),
    "switch_transformers": dict(decoder_start_token_id=0),
    "yolos": dict(image_size=[64, 64]),
    "swin": dict(image_size=224, embed_dim=24, depths=[2, 2, 1, 1], hidden_size=192),
    "efficientnet": dict(width_coefficient=1.0, depth_coefficient=0.3, hidden_dim=1280),
    "focalnet": dict(embed_dim=8),
    "upernet": dict(use_auxiliary_head=False),
    "whisper": dict(suppress_tokens=None, begin_suppress_tokens=None),
}


class FromTransformers(nn.Module):
    def __init__(self, task, kind):
        super().__init__()
        default = transformers.AutoConfig.for_model(kind)
        sizes = {name: size for names, size in TINY.items() for name in names.split()}
        sizes = {k: v for k, v in sizes.items() if isinstance(getattr(default, k, ""), int | None)}
        sizes = {k: v for k, v in sizes.items() if is_settable(default, k)}
        sizes = {} if hasattr(default, "hidden_sizes") else sizes  # They are small enough.
        sizes |= {"image_size": 64} if hasattr(default, "image_size") else {}
        config = transformers.AutoConfig.for_model(kind, **sizes | SPECIAL.get(kind, {}))
        self.task, self.model = (
            task,
            getattr(transformers, f"AutoModelFor{task}").from_config(config),
        )

    def inputs(self):
        match self.model.main_input_name:
            case "input_ids":
                mask = (torch.arange(16) < torch.tensor([[16], [9]])).long()
                return [torch.randint(3, 50, (2, 16)) * mask, mask]
            case "pixel_values":
                size = getattr(self.model.config, "image_size", 64)
                return [
                    torch.randn(2, 3, *(size if isinstance(size, list | tuple) else [size] * 2))
                ]
            case "input_features":
                return [torch.randn(2, 80, 100)]
        return [torch.randn(2, 4000)]

    def forward(self, x, mask=None):
        given = {self.model.main_input_name: x} | ({} if mask is None else {"attention_mask": mask})
        if self.training:
            return self.model(**given, **self.labels(x))[0]
        if self.model.can_generate():
            return self.model.generate(**given, max_new_tokens=2, do_sample=False)
        scores = self.model(**given)[0]
        return scores.softmax(-1), scores.argmax(-1)

    def labels(self, x):
        if self.task in ("ObjectDetection", "DepthEstimation"):
            return {}
        shape = (2,) if "Classification" in self.task else (2, 4)
        shape = (2, *x.shape[2:]) if self.task == "SemanticSegmentation" else shape
        return {"labels": x if self.task.endswith("LM") else torch.ones(shape, dtype=torch.int64)}


def is_settable(config, name):
    found = getattr(type(config), name, None)
    return not isinstance(found, property) or found.fset is not None


class FromLayers(nn.Module):
    def __init__(self, layers, shapes, loss):
        super().__init__()
        self.layers, self.shapes, self.loss = layers, shapes, loss

    def inputs(self):
        return [torch.randn(shape) for shape in self.shapes]

    def forward(self, *inputs):
        y = self.layers(*inputs)
        y = y[0] if isinstance(y, tuple) else y
        return self.loss(y, torch.rand(y.shape)) if self.training else y


def dcgan():
    return nn.Sequential(
        *(nn.ConvTranspose2d(8, 8, 4, bias=False), nn.BatchNorm2d(8), nn.ReLU(True)),
        *(nn.ConvTranspose2d(8, 3, 4, 2, 1, bias=False), nn.Tanh()),
        *(nn.Conv2d(3, 8, 4, 2, 1, bias=False), nn.BatchNorm2d(8), nn.LeakyReLU(0.2, True)),
        *(nn.Conv2d(8, 1, 4, bias=False), nn.Sigmoid()),
    )


def cyclegan():
    return nn.Sequential(
        *(nn.ReflectionPad2d(3), nn.Conv2d(3, 8, 7), nn.InstanceNorm2d(8), nn.ReLU(True)),
        *(nn.Conv2d(8, 8, 3, 2, 1), nn.InstanceNorm2d(8), nn.ReLU(True)),
        *(nn.ConvTranspose2d(8, 3, 3, 2, 1, output_padding=1), nn.Tanh()),
    )


def c3d():
    return nn.Sequential(
        *(nn.Conv3d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool3d((1, 2, 2))),
        *(
            nn.Conv3d(8, 8, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool3d(2),
            nn.Flatten(),
            nn.Linear(64, 4),
        ),
    )


def srresnet():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.PixelShuffle(2), nn.PReLU()
    )


def unet_block():
    return nn.Sequential(
        *(nn.GroupNorm(2, 8), nn.SiLU(), nn.Conv2d(8, 8, 3, padding=1), nn.AvgPool2d(2)),
        nn.Upsample(scale_factor=2),
    )


LAYERS = {
    "nn.Transformer": (lambda: nn.Transformer(16, 2, 1, 1, 32), [(5, 2, 16)] * 2, nn.MSELoss()),
    "nn.LSTM": (lambda: nn.LSTM(8, 8, 2, batch_first=True, bidirectional=True), [(2, 5, 8)], None),
    "nn.GRU": (lambda: nn.GRU(8, 8), [(5, 2, 8)], None),
    "DCGAN": (dcgan, [(2, 8, 1, 1)], nn.BCELoss()),
    "CycleGAN": (cyclegan, [(1, 3, 16, 16)], nn.L1Loss()),
    "C3D": (c3d, [(2, 3, 4, 8, 8)], nn.BCEWithLogitsLoss()),
    "SRResNet": (srresnet, [(2, 3, 8, 8)], None),
    "diffusion U-Net": (unet_block, [(2, 8, 8, 8)], None),
}
SOURCE = """
import sys
built = sys.modules["__main__"].BUILT[0]
Model = lambda: built
get_inputs = built.inputs
"""
BUILT = [None]


def builders():
    found = [
        (kind, lambda task=task, kind=kind: FromTransformers(task, kind))
        for task, kinds in TASKS.items()
        for kind in kinds.split()
    ]
    found.sort(key=lambda each: (*FIRST, each[0]).index(each[0]))
    for name, (layers, shapes, loss) in LAYERS.items():
        found.append(
            (name, lambda a=layers, b=shapes, c=loss: FromLayers(a(), b, c or nn.MSELoss()))
        )
    return found


def survey(build, is_training):
    """Return the calls of one run, each with its facts, and the pairs of connected calls."""
    torch.manual_seed(0)
    BUILT[0] = model = build().train(is_training)
    model.train = lambda mode=True: model  # It keeps the mode that it has been given.
    run = trace(capture(Subject(SOURCE)).program)
    calls, pairs, makers = set(), set(), {}
    for call in run.program.calls:
        facts = run.facts[call.id]
        if is_training and Fact(Property.DTYPE, value="float32") in facts:
            facts |= {Fact(Property.BACKWARD)}
        calls.add((call.op, facts))
        pairs.update((makers[ref.id], call.op) for ref in call.operands if ref.id in makers)
        makers |= dict.fromkeys([call.id, *(ref.id for ref in written(call))], call.op)
    return calls, pairs


def merged(calls):
    """Join the calls of one architecture that differ only in facts that come by chance."""
    groups = defaultdict(frozenset)
    for op, facts in calls:
        kinds = (Property.SPELLING, Property.DTYPE, Property.RANK, Property.TYPE)
        key = {f for f in facts if is_notable(f) or f.property in kinds} - {Fact(Property.BACKWARD)}
        groups[op, frozenset(key)] |= facts
    return [(op, facts) for (op, _), facts in groups.items()]


def main():
    transformers.logging.set_verbosity_error()
    names, calls, pairs = [], defaultdict(int), defaultdict(lambda: defaultdict(int))
    for name, build in builders():
        seen, connected = set(), set()
        for is_training in (False, True):
            try:
                more, links = survey(build, is_training)
            except Exception as error:
                print(f"{name} (training={is_training}): {str(error)[:200]}", file=sys.stderr)
                continue
            seen, connected = seen | more, connected | links
        if seen:
            names += [name] * (name not in names)
            for call in merged(seen):
                calls[call] |= 1 << names.index(name)
            for first, second in connected:
                pairs[first][second] |= 1 << names.index(name)
    write(names, calls, pairs)
    print(f"{len(names)} architectures, {len({op for op, _ in calls})} operators")


def write(names, calls, pairs):
    facts = sorted({fact for _, each in calls for fact in each})
    rows = defaultdict(list)
    for (op, own), users in calls.items():
        rows[op].append([f"{users:x}", *sorted(map(facts.index, own))])

    def lines(table):
        items = (f"{json.dumps(k)}:{json.dumps(table[k], separators=',:')}" for k in sorted(table))
        return "{\n" + ",\n".join(items) + "\n}"

    hexadecimal = {a: {b: f"{row[b]:x}" for b in sorted(row)} for a, row in pairs.items()}
    TABLE.write_text(
        f'{{"architectures":{json.dumps(names)},\n"facts":{json.dumps(facts)},\n'
        f'"calls":{lines({op: sorted(each) for op, each in rows.items()})},\n'
        f'"pairs":{lines(hexadecimal)}}}\n'
    )


if __name__ == "__main__":
    main()
