"""Builds links that search a project's tracker. Nothing here opens one."""

from collections.abc import Sequence
from urllib.parse import urlencode

# The repository on GitHub, by the start of the function that is at fault.
_REPOSITORIES = {
    "torch.": "pytorch/pytorch",
    "from_fx": "apache/tvm",
    "from_exported_program": "apache/tvm",
    "tvm": "apache/tvm",
    "onnxruntime": "microsoft/onnxruntime",
    "openvino.": "openvinotoolkit/openvino",
    "executorch.": "pytorch/executorch",
    "iree-": "iree-org/iree",
    "litert_torch.": "google-ai-edge/litert-torch",
}


def search(at_fault: str, ops: Sequence[str]) -> str | None:
    """Return a search of issues and pull requests, or None if the tracker is not known."""
    known = (name for start, name in _REPOSITORIES.items() if at_fault.startswith(start))
    if ":" in at_fault or not (repository := next(known, None)):
        return None
    words = [*ops[:3], *([at_fault.partition("(")[0]] if repository == "pytorch/pytorch" else [])]
    return f"https://github.com/{repository}/issues?{urlencode({'q': ' '.join(words)})}"
