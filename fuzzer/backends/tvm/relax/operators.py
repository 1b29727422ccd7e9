"""The torch equivalent of each Relax operator.

An entry is a template or a function. A template's fields are the call's arguments (`{0}`), its
attributes by name, and the `shape` and `dtype` of its result. A function receives the arguments by
position, and any of the other fields that it declares as keyword-only parameters. Its source is
copied into the generated module.

Relax has no type promotion, so every result has the dtype that the graph declares. An entry
implements what the operator means, and does not imitate how TVM's kernel rounds or handles NaN. A
difference of that kind is a bug in the compiler, not in the importer.
"""

from collections.abc import Callable

from fuzzer.backends.tvm.relax import arrays, layers

Spelling = str | Callable[..., object]

_UNARY = """
    abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf exp floor isfinite isinf
    isnan log logical_not negative round rsqrt sigmoid sign sin sinh sqrt square tan tanh trunc
"""
_BINARY = """
    atan2 bitwise_and bitwise_or bitwise_xor floor_divide logical_and logical_or logical_xor
    maximum minimum outer tril triu
"""
_INFIX = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "power": "**",
    "floor_mod": "%",
    "left_shift": "<<",
    "right_shift": ">>",
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_RANKS = (1, 2, 3)

OPERATORS: dict[str, Spelling] = {
    # Element by element
    **{name: f"torch.{name}({{0}})" for name in _UNARY.split()},
    **{name: f"torch.{name}({{0}}, {{1}})" for name in _BINARY.split()},
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in _INFIX.items()},
    "astype": "{0}.to({dtype})",
    "clip": arrays.clip,
    "divide": arrays.divide,
    "log_add_exp": "torch.logaddexp({0}, {1})",
    "mod": "torch.fmod({0}, {1})",
    "where": "torch.where({0}, {1}, {2})",
    "assert_op": "torch._assert_async({0})",
    # Creation
    "arange": "torch.arange({0}, {1}, {2}, dtype={dtype})",
    "eye": "torch.ones({shape}, dtype={dtype}).tril({2}).triu({2})",
    "full": "{1}.to({dtype}).expand({shape})",
    "full_like": "{1}.to({dtype}).expand({shape})",
    "hamming_window": "torch.hamming_window({0}, bool({1}), {2}, {3}, dtype={dtype})",
    "null_value": "None",
    "one_hot": arrays.one_hot,
    "ones": "torch.ones({shape}, dtype={dtype})",
    "ones_like": "torch.ones({shape}, dtype={dtype})",
    "shape_to_tensor": "torch.tensor({0}, dtype={dtype})",
    "zeros": "torch.zeros({shape}, dtype={dtype})",
    "zeros_like": "torch.zeros({shape}, dtype={dtype})",
    # Shapes
    "broadcast_to": "{0}.expand({shape})",
    "concat": "torch.cat({0}, {axis})",
    "expand_dims": "{0}.reshape({shape})",
    "flatten": "{0}.reshape({shape})",
    "flip": "{0}.flip({axis})",
    "meshgrid": "torch.meshgrid({0}, indexing={indexing})",
    "permute_dims": arrays.permute_dims,
    "reshape": "{0}.reshape({shape})",
    "split": arrays.split,
    "squeeze": "{0}.reshape({shape})",
    "stack": "torch.stack({0}, {axis})",
    "tile": "{0}.tile({repeats})",
    # Indexing
    "bucketize": "torch.bucketize({0}, {1}, out_int32={out_int32}, right={right})",
    "gather_elements": "{0}.gather({axis}, {1}.long())",
    "index_put": "{0}.index_put({1}, {2}, accumulate={accumulate})",
    "index_tensor": "{0}[{1}]",
    "scatter_elements": "{0}.scatter({axis}, {1}.long(), {2})",
    "slice_scatter": "{0}.slice_scatter({1}, {axis}, {2}, {3}, {4})",
    "strided_slice": arrays.strided_slice,
    "take": arrays.take,
    # Reductions, scans and sorts
    "argmax": "{0}.argmax({axis}, {keepdims})",
    "argmin": "{0}.argmin({axis}, {keepdims})",
    "argsort": "{0}.argsort(dim={axis}, descending={descending}, stable=True).to({dtype})",
    "cumprod": "{0}.cumprod({axis}, dtype={dtype})",
    "cumsum": "{0}.cumsum({axis}, dtype={dtype})",
    "max": "{0}.amax({axis}, {keepdims})",
    "mean": arrays.mean,
    "median": arrays.median,
    "min": "{0}.amin({axis}, {keepdims})",
    "prod": arrays.prod,
    "std": "{0}.std({axis}, correction=0, keepdim={keepdims})",
    "sum": "{0}.sum({axis}, {keepdims}, dtype={dtype})",
    "topk": arrays.topk,
    "variance": "{0}.var({axis}, correction=0, keepdim={keepdims})",
    # Matrices
    "einsum": "torch.einsum({subscripts}, {0}).to({dtype})",
    "matmul": "{0}.to({dtype}) @ {1}.to({dtype})",
    # Activations. In narrower dtypes, torch's own gelu turns Inf into NaN.
    "nn.gelu": "F.gelu({0}.double()).to({dtype})",
    "nn.gelu_tanh": "F.gelu({0}.double(), approximate='tanh').to({dtype})",
    "nn.leakyrelu": "F.leaky_relu({0}, {alpha})",
    "nn.log_softmax": "{0}.log_softmax({axis})",
    "nn.prelu": "F.prelu({0}.movedim({axis}, 0)[None], {1})[0].movedim(0, {axis})",
    "nn.relu": "F.relu({0})",
    "nn.selu": "F.selu({0})",
    "nn.silu": "F.silu({0})",
    "nn.softmax": "{0}.softmax({axis})",
    "nn.softplus": "F.softplus({0}, {beta}, {threshold})",
    # Layers
    **{
        f"nn.adaptive_avg_pool{n}d": f"F.adaptive_avg_pool{n}d({{0}}, {{shape}}[2:])"
        for n in _RANKS
    },
    **{f"nn.avg_pool{n}d": layers.avg_pool for n in _RANKS},
    **{f"nn.conv{n}d": layers.conv for n in _RANKS},
    **{f"nn.conv{n}d_transpose": layers.conv_transpose for n in _RANKS},
    **{f"nn.max_pool{n}d": layers.max_pool for n in _RANKS},
    "nn.attention": layers.attention,
    "nn.attention_bias": layers.attention,
    "nn.batch_norm": layers.batch_norm,
    "nn.group_norm": layers.group_norm,
    "nn.instance_norm": layers.instance_norm,
    "nn.layer_norm": layers.layer_norm,
    "nn.nll_loss": layers.nll_loss,
    "nn.pad": layers.pad,
    "nn.pixel_shuffle": "F.pixel_shuffle({0}, {upscale_factor})",
    "image.affine_grid": (
        "F.affine_grid({0}, ({shape}[0], 1, *{1}), {align_corners}).movedim(-1, 1)"
    ),
    "image.grid_sample": (
        "F.grid_sample({0}, {1}[:, :2].movedim(1, -1), {method}, {padding_mode}, {align_corners})"
    ),
    "image.resize2d": layers.resize,
    "image.resize3d": layers.resize,
}

_CHANNELS_FIRST = ("NCW", "NCHW", "NCDHW")

# The entries above are correct only for these values of these attributes.
ASSUMED: dict[str, tuple[object, ...]] = {
    "causal_mask": (None, "TopLeft"),
    "coordinate_transformation_mode": ("align_corners", "asymmetric", "half_pixel"),
    "cubic_exclude": (0,),
    "data_layout": _CHANNELS_FIRST,
    "exclusive": (False,),
    "kernel_layout": ("OIW", "OIHW", "OIDHW", "IOW", "IOHW", "IODHW"),
    "layout": _CHANNELS_FIRST,
    "mode": ("fast",),
    "out_layout": _CHANNELS_FIRST,
    "reduction": ("update", "none", "mean", "sum"),
    "rounding_method": ("", "floor", "round"),
    "window_size": (None,),
}
