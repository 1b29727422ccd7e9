import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

if not os.environ.get("CI"):
    pytest.importorskip("transformers")

from fuzzer.hub import examples, loading

pytestmark = pytest.mark.slow

REAL = "sentence-transformers/all-MiniLM-L6-v2"
SIZES = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
WHISPER = dict(d_model=12, encoder_layers=1, decoder_layers=1, max_source_positions=8)
TINY = {
    "bert": ("BertForMaskedLM", dict(SIZES, vocab_size=30)),
    "gpt2": ("GPT2LMHeadModel", dict(n_embd=8, n_layer=1, n_head=2, vocab_size=30)),
    "vit": ("ViTForImageClassification", dict(SIZES, image_size=8, patch_size=4)),
    "whisper": ("WhisperForConditionalGeneration", WHISPER),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    for name, (architecture, sizes) in TINY.items():
        cls = getattr(loading.transformers, architecture)
        cls(cls.config_class(**sizes)).save_pretrained(folder / name)
    (folder / "custom").mkdir()
    (folder / "custom" / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.A", "AutoModel": "own.B"}}
    (folder / "custom" / "config.json").write_text(json.dumps(config))
    return folder


def check(folder, *names):
    command = [Path(sys.executable).with_name("dissent"), "check", *names, "--json"]
    done = subprocess.run(
        [*command, "-b", "onednn-off"], cwd=folder, capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr
    return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("bert", {"input_ids", "attention_mask"}),
        ("gpt2", {"input_ids", "attention_mask"}),
        ("vit", {"pixel_values"}),
        ("whisper", {"input_features", "decoder_input_ids"}),
    ],
)
def test_a_model_loads_with_its_head_in_eval_mode_and_runs(folder, name, keywords):
    model, inputs = loading.model(str(folder / name)), examples.inputs(str(folder / name))
    assert (type(model).__name__, model.training, set(inputs)) == (TINY[name][0], False, keywords)
    assert torch.isfinite(model(**inputs).logits).all()
    if "attention_mask" in inputs:
        assert inputs["attention_mask"][:, -1].tolist() == [1, 0]


def test_a_folder_is_checked_and_its_own_code_never_runs(folder):
    status, (gpt2, custom, missing) = check(folder, "hf:gpt2", "hf:custom", "hf:./missing")
    assert (status, gpt2["verdict"]) == (2, "pass")
    compared = {output["name"]: output["compared"] for output in gpt2["outputs"]}
    assert compared["logits"] == 2 * 16 * 30
    assert [n for name, n in compared.items() if name.endswith(".layers[0].keys")] == [2 * 16 * 8]
    assert "the repository's own code" in custom["error"]
    assert not (folder / "ran").exists()
    assert "no such folder" in missing["error"]


def test_a_real_model_gets_padded_sentences_from_its_tokenizer():
    try:
        real = loading.fetch(REAL)
    except OSError as error:
        pytest.skip(f"the hub cannot be reached: {error}")
    inputs = examples.inputs(real)
    tokenizer = loading.preprocessor(real, "input_ids")
    assert tokenizer.decode(inputs["input_ids"][1]).startswith("[CLS] does it? [SEP] [PAD]")
    assert inputs["attention_mask"][1].sum() == 5
    assert loading.model(real)(**inputs).last_hidden_state.shape[-1] == 384
