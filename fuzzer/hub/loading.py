"""Loads a model with the classes of `transformers` itself, and never with a repository's code.

Only `fetch` uses the network. Give the other functions the folder that it returns.
"""

import os
import sys
from pathlib import Path
from typing import Any

from strategies.errors import InputError

# These must precede the import. A configuration can name kernels on the hub, which are code too,
# and `transformers` would ask the hub to convert a checkpoint that is in the old format.
os.environ.update(
    USE_HUB_KERNELS="NO", DISABLE_SAFETENSORS_CONVERSION="1", HF_HUB_DISABLE_TELEMETRY="1"
)
sys.modules.setdefault("kernels", None)  # type: ignore[arg-type]

import transformers  # noqa: E402
from transformers.utils import cached_file  # noqa: E402

transformers.logging.disable_progress_bar()

_OFFLINE = {"trust_remote_code": False, "local_files_only": True}
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
# The class that prepares each kind of input, and the files of which it needs one.
_PREPROCESSORS = {
    "input_ids": ("AutoTokenizer", ("tokenizer.json", "tokenizer_config.json")),
    "pixel_values": ("AutoImageProcessor", _PROCESSOR_FILES),
    "input_features": ("AutoFeatureExtractor", _PROCESSOR_FILES),
    "input_values": ("AutoFeatureExtractor", _PROCESSOR_FILES),
}


def fetch(name: str) -> str:
    """Download the files that the other functions will read, and return their folder.

    All come from one commit, since the repository may change between two downloads.
    """
    folder = Path(cached_file(name, "config.json")).parent  # The cache names it after the commit.
    how = {"trust_remote_code": False, "revision": folder.name}
    for kind in input_kinds(config(name, how)):
        preprocessor(name, kind, how)
    model(name, how)
    return str(folder)


def config(name: str, how: dict[str, Any] = _OFFLINE) -> Any:
    settings, _ = transformers.PreTrainedConfig.get_config_dict(name, **how)
    if settings.get("auto_map") and settings.get("model_type") not in transformers.CONFIG_MAPPING:
        raise InputError(
            "it needs the repository's own code, which is never run. If you trust that code, load"
            " the model in a file of your own."
        )
    return transformers.AutoConfig.from_pretrained(name, **how)


def model(name: str, how: dict[str, Any] = _OFFLINE) -> Any:
    found = config(name, how)
    return model_class(found).from_pretrained(name, config=found, **how).eval()


def model_class(found: Any) -> Any:
    """Return the class that the model was saved from, with its head, or else the bare model's."""
    for architecture in found.architectures or ():
        cls = getattr(transformers, architecture, None)
        if isinstance(cls, type) and issubclass(cls, transformers.PreTrainedModel):
            return cls
    return transformers.MODEL_MAPPING[type(found)]


def input_kinds(found: Any) -> list[str]:
    """Return the keywords of the inputs that the model cannot run without."""
    # A model such as CLIP needs both. One with image tokens also runs on text alone.
    towers = hasattr(found, "text_config") and hasattr(found, "vision_config")
    if towers and getattr(found, "image_token_id", None) is None:
        return ["input_ids", "pixel_values"]
    if (kind := model_class(found).main_input_name) not in _PREPROCESSORS:
        raise InputError(
            f"its input {kind} is not text, an image or speech. Give it in a file of your own."
        )
    return [kind]


def preprocessor(name: str, kind: str, how: dict[str, Any] = _OFFLINE) -> Any:
    """Return what prepares this kind of input, or None if the model was saved without it."""
    cls, files = _PREPROCESSORS[kind]
    if not any(_has_file(name, file, how) for file in files):
        return None
    return getattr(transformers, cls).from_pretrained(name, **how)


def _has_file(name: str, file: str, how: dict[str, Any]) -> bool:
    try:
        return bool(cached_file(name, file, revision=how.get("revision")))
    except OSError:
        return False
