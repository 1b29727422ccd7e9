"""One file for each built-in backend: `-b onnx-legacy` is the `MANIFEST` of `onnx_legacy.py`.

The service reads manifests too, so these files import torch and their libraries inside functions.
"""
