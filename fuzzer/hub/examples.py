"""Example inputs for a model from the hub: two sentences, a picture or two short sounds.

They go through the model's own tokenizer or processor. If it was saved without one, they are
random values of the sizes that its configuration gives. Text and sound are padded, because a mask
of all ones hides the bugs in masking.
"""

import inspect
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fuzzer.hub import loading

_SENTENCES = (
    "A compiler may reorder the arithmetic, but it must give the same answer, every time.",
    "Does it?",
)
_TOKENS, _SHORTER = 16, 5  # in the two random sentences
_DECODED = 4  # tokens that a decoder is given
_SECONDS = (1.0, 0.6)
_RATE = 16_000  # samples a second
_FRAMES = 100  # of features, unless the model has a fixed number

_preprocessor = cache(loading.preprocessor)  # The oracle asks for the inputs once for each replay.


def inputs(name: str) -> dict[str, Any]:
    config = loading.config(name)
    found: dict[str, Any] = {}
    for kind in loading.input_kinds(config):
        prepared, random = _MAKERS[kind]
        preprocessor = _preprocessor(name, kind)
        found |= random(config) if preprocessor is None else prepared(preprocessor)
    if config.is_encoder_decoder:
        found["decoder_input_ids"] = _decoder_tokens(config, len(next(iter(found.values()))))
    accepted = inspect.signature(loading.model_class(config).forward).parameters
    return {keyword: value for keyword, value in found.items() if keyword in accepted}


def _text(tokenizer: Any) -> dict[str, Any]:
    if tokenizer.pad_token is None:  # as in GPT-2. The mask hides whichever token is used.
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(0)
    # On the left, padding would leave a causal model rows that attend to nothing.
    return dict(
        tokenizer(list(_SENTENCES), padding=True, padding_side="right", return_tensors="pt")
    )


def _random_text(config: Any) -> dict[str, Any]:
    text = config.get_text_config()
    length = min(_TOKENS, getattr(text, "max_position_embeddings", None) or _TOKENS)
    mask = torch.arange(length) < torch.tensor([[length], [_SHORTER]])
    tokens = torch.randint(text.vocab_size, mask.shape)
    padding = (getattr(text, "pad_token_id", None) or 0) % text.vocab_size
    return {"input_ids": tokens.masked_fill(~mask, padding), "attention_mask": mask.long()}


def _decoder_tokens(config: Any, batch: int) -> torch.Tensor:
    size = getattr(config.get_text_config(decoder=True), "vocab_size", 1)
    tokens = torch.randint(size, (batch, _DECODED))
    tokens[:, 0] = (getattr(config, "decoder_start_token_id", None) or 0) % size
    return tokens


def _image(processor: Any) -> dict[str, Any]:
    y, x = np.mgrid[:240, :320] / 40
    waves = np.stack([np.sin(x + y), np.cos(x * y / 4), np.sin(x - 2 * y)], axis=-1)
    pixels = 128 + 100 * waves + np.random.uniform(-25, 25, waves.shape)
    return dict(processor(images=pixels.astype(np.uint8), return_tensors="pt"))


def _random_image(config: Any) -> dict[str, Any]:
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
    size = getattr(vision, "image_size", 224)
    sides = (size, size) if isinstance(size, int) else tuple(size)
    return {"pixel_values": torch.randn(1, getattr(vision, "num_channels", 3), *sides)}


def _speech(extractor: Any) -> dict[str, Any]:
    rate = extractor.sampling_rate
    sounds = [_chirp(seconds, rate) for seconds in _SECONDS]
    # A model such as Whisper takes a long window of fixed length, so one sound is enough.
    if hasattr(extractor, "n_samples"):
        return dict(extractor(sounds[0], sampling_rate=rate, return_tensors="pt"))
    return dict(extractor(sounds, sampling_rate=rate, padding=True, return_tensors="pt"))


def _random_features(config: Any) -> dict[str, Any]:
    if hasattr(config, "num_mel_bins"):  # Two frames make one position.
        frames = 2 * getattr(config, "max_source_positions", _FRAMES // 2)
        return {"input_features": torch.randn(1, config.num_mel_bins, frames)}
    return {
        "input_features": torch.randn(1, _FRAMES, getattr(config, "input_feat_per_channel", 80))
    }


def _random_sound(config: Any) -> dict[str, Any]:
    return {"input_values": torch.from_numpy(_chirp(_SECONDS[0], _RATE))[None]}


def _chirp(seconds: float, rate: int) -> NDArray[np.float32]:
    t = np.arange(int(seconds * rate)) / rate
    sound = 0.3 * np.sin(2 * np.pi * (200 + 900 * t) * t) + np.random.normal(0, 0.02, len(t))
    return np.asarray(sound, np.float32)


_MAKERS = {
    "input_ids": (_text, _random_text),
    "pixel_values": (_image, _random_image),
    "input_features": (_speech, _random_features),
    "input_values": (_speech, _random_sound),
}
