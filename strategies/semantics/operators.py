"""One record for each ATen operator that differs from the defaults. Families share a record.

A name stands for all the overloads of an operator, in place or not, and has no underscores at its
ends. Composite operators such as `conv2d` are listed too, under the names that programs call.
"""

from dataclasses import replace
from typing import Any

from strategies.semantics import accuracy, alternatives, choices, preconditions, undefined
from strategies.semantics.call import AtenCall
from strategies.semantics.choices import Ranking, Ties, any_writer
from strategies.semantics.record import Arithmetic, Semantics, Sharing
from strategies.semantics.undefined import nan_from_inf, signed_overflow

RECORDS: dict[str, Semantics] = {}
DEFAULT = Semantics()
# A pointwise function may be approximated, or rewritten, so that its error is absolute.
POINTWISE = Semantics(shortcuts=(accuracy.absolute,))


def semantics(name: str) -> Semantics:
    """The record of an operator, whatever its arguments."""
    return RECORDS.get(name.strip("_"), DEFAULT)


def semantics_of(call: AtenCall) -> Semantics:
    """The record that holds for these arguments."""
    record = RECORDS.get(call.name, POINTWISE if call.operator.is_pointwise else DEFAULT)
    for (argument, truth), other in record.unless.items():
        if argument in call.arguments and bool(call.arguments[argument]) == truth:
            return other
    return record


def _declare(names: str, family: Semantics = DEFAULT, **changes: Any) -> Semantics:
    record = replace(family, **changes)
    for name in names.split():
        if RECORDS.setdefault(name, record) is not record:
            raise ValueError(f"{name} has two records")
    return record


# Moving values.

_MOVE = _declare(
    """
    constant_pad_nd copysign diag_embed diagonal_scatter embedding eye fill full
    full_like gather index index_fill index_select lift_fresh_copy masked_fill masked_scatter
    masked_select new_full new_ones new_zeros ones ones_like pixel_shuffle pixel_unshuffle
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d
    replication_pad3d scalar_tensor take tril triu unsafe_index unsafe_split
    unsafe_split_with_sizes unsafe_view upsample_nearest1d upsample_nearest2d upsample_nearest3d
    upsample_nearest_exact1d upsample_nearest_exact2d upsample_nearest_exact3d zero zeros
    zeros_like
    """,
    arithmetic=Arithmetic.MOVES,
    undefined=(),
)
_declare("abs neg", _MOVE, undefined=(signed_overflow,))
_declare("where", _MOVE, converts_integers=True)
_declare("clone flip repeat roll rot90 select_scatter slice_scatter", _MOVE, rearranges=True)
_JOIN = _declare("cat stack", _MOVE, rearranges=True, converts_integers=True)
_declare("copy to_copy", _JOIN, undefined=(undefined.cast_out_of_range,))
_declare(
    "empty empty_like empty_permuted empty_strided new_empty new_empty_strided",
    _MOVE,
    uninitialised=True,
)
_declare("bincount local_scalar_dense repeat_interleave", sized_by_value=True)

# Views and copies.

_declare("getitem get", sharing=Sharing.VIEW)  # `x[…]`, and attributes such as `x.mT`
_declare("view_dtype", preconditions=(preconditions.whole_floats,))
_declare("flatten ravel reshape reshape_as", sharing=Sharing.OR_VIEW)
_declare(
    """
    bfloat16 bool byte char contiguous cpu double einsum float half int long resolve_conj
    resolve_neg short to type type_as
    """,
    sharing=Sharing.OR_SELF,
)

# Choosing values, and their indices.

_CHOICE = _declare(
    """
    amax amin aminmax ceil clamp_max clamp_min floor fmax fmin hardshrink hardtanh heaviside
    nan_to_num relu sgn sign threshold trunc unique2 unique_consecutive unique_dim
    """,
    arithmetic=Arithmetic.CHOOSES,
    undefined=(),
)
_declare("clamp maximum minimum", _CHOICE, converts_integers=True)
_declare("round", _CHOICE, unless={("decimals", True): DEFAULT})
_declare("argmax argmin", _CHOICE, ranking=Ranking(0, Ties.FIRST, default_dim=None))
_declare("max min", _CHOICE, ranking=Ranking(ties=Ties.FIRST))
_declare("kthvalue median nanmedian", _CHOICE, ranking=Ranking())
_declare("cummax cummin", _CHOICE, ranking=Ranking(window=choices.prefix_window))
_declare(
    "mode",
    _CHOICE,
    ranking=Ranking(keys=choices.frequencies, indices=choices.most_frequent),
    picks=choices.any_mode,
)
_STABLE_SORT = replace(_CHOICE, ranking=Ranking(ties=Ties.STABLE, distinct=True))
_declare("sort", _CHOICE, ranking=Ranking(distinct=True), unless={("stable", True): _STABLE_SORT})
_UNSORTED_TOPK = replace(
    _CHOICE,
    ranking=Ranking(keys=choices.level_with_the_last, distinct=True),
    picks=choices.any_order,
)
_declare(
    "topk", _CHOICE, ranking=Ranking(distinct=True), unless={("sorted", False): _UNSORTED_TOPK}
)

# Comparisons.

_COMPARISON = _declare(
    "ge gt isin le logical_and logical_not logical_or logical_xor lt",
    arithmetic=Arithmetic.COMPARES,
    undefined=(),
)
_declare("eq ne", _COMPARISON, coincidence=accuracy.nearly_equal)
_declare("bucketize searchsorted", _COMPARISON, undefined=(undefined.unsorted,))

# Pointwise arithmetic. IEEE 754 says where the basic operations make NaN of Inf.

_BASIC = _declare("mul", arithmetic=Arithmetic.CORRECTLY_ROUNDED, undefined=(signed_overflow,))
_declare("add rsub sub", _BASIC, coincidence=accuracy.nearly_cancels)
_declare("addcmul linalg_cross pow", undefined=(signed_overflow, nan_from_inf))
_declare(
    """
    addcdiv deg2rad exp exp2 ldexp leaky_relu leaky_relu_backward nextafter rad2deg reciprocal
    rsqrt sigmoid_backward softshrink sqrt tanh_backward threshold_backward
    """
)
_declare("lerp", alternatives=alternatives.lerp_formula)
_declare("angle atan2", POINTWISE, alternatives=alternatives.unsigned_zeros)
_declare("histc", alternatives=alternatives.neighbouring_bins)
_declare("frac", POINTWISE, exact_where=accuracy.divides_evenly)
_QUOTIENT = _declare(
    "floor_divide",
    trap=undefined.least_over_minus_one,
    exact_where=accuracy.divides_evenly,
    undefined=(undefined.quotient_underflow, nan_from_inf),
)
_declare("div", undefined=(), unless={("rounding_mode", True): _QUOTIENT})
_REMAINDER = _declare(
    "remainder",
    _QUOTIENT,
    arithmetic=Arithmetic.FAITHFUL,
    shortcuts=(accuracy.rounded_quotient,),
    coincidence=accuracy.nearly_divides,
)
_declare("fmod", _REMAINDER, undefined=(nan_from_inf,))
_declare("bitwise_right_shift irshift rshift", undefined=(undefined.shift_out_of_range,))
_declare(
    "bitwise_left_shift ilshift lshift",
    undefined=(undefined.shift_out_of_range, undefined.shift_overflow),
)

# Activations and losses. An error is under `errors` if eager's own formula has it.

_declare("celu elu", POINTWISE)
_declare("sigmoid", POINTWISE, bounds=(0, 1))
_declare("softmax", bounds=(0, 1))
_declare("tan", errors=(accuracy.poles_of_tangent,))
_declare("log_sigmoid_forward softplus", shortcuts=(accuracy.absolute, accuracy.mirrored))
_declare("glu mish silu", shortcuts=(accuracy.absolute, accuracy.gated))
_ABSOLUTE = _declare(
    """
    binary_cross_entropy binary_cross_entropy_with_logits log_softmax logcumsumexp logsumexp
    mkldnn_rnn_layer soft_margin_loss
    """,
    errors=(accuracy.absolute,),
)
_declare("hardsigmoid", _ABSOLUTE, bounds=(0, 1))
_declare("hamming_window hann_window", _ABSOLUTE)  # A cosine is subtracted from a constant.
_declare(
    """
    elu_backward gelu gelu_backward hardswish hardswish_backward log_sigmoid_backward
    mish_backward silu_backward softplus_backward
    """,
    errors=(accuracy.absolute, accuracy.gated),
)
_declare(
    "cross_entropy nll_loss nll_loss_forward",
    preconditions=(preconditions.one_target_for_each_sample,),
)
_declare(
    "multi_margin_loss multilabel_margin_loss_forward", alternatives=alternatives.margin_formula
)

# Sums and products.

_SUM = _declare(
    "embedding_dense_backward index_add scatter_add trace trilinear",
    magnitudes=accuracy.sum_magnitudes,
    errors=(accuracy.cancellation,),
    undefined=(signed_overflow,),
)
_CASTING = dict(
    undefined=(undefined.reduces_cast_out_of_range, signed_overflow),
    alternatives=alternatives.cast_first,
)
_declare("cumsum nansum sum", _SUM, **_CASTING)
_PRODUCT = _declare("cumprod", DEFAULT, **_CASTING)
_declare("prod", _PRODUCT, undefined=(*_PRODUCT.undefined, undefined.product_out_of_range))
_AVERAGE = _declare(
    "adaptive_avg_pool2d adaptive_avg_pool3d",
    _SUM,
    errors=(accuracy.cancellation, accuracy.overflow_before_dividing),
    undefined=(),
)
_declare("mean", _AVERAGE, alternatives=alternatives.cast_first)
_declare(
    "embedding_bag embedding_bag_forward_only",
    _SUM,
    preconditions=(preconditions.ordered_offsets,),
    undefined=(),
)
_MATMUL = _declare("bmm dot mm mv vdot", _SUM, terms=accuracy.product_terms)
_declare("addbmm addmm addmv baddbmm", _MATMUL, alternatives=alternatives.scaled_by_zero)
_declare(
    "addr", undefined=(signed_overflow, nan_from_inf), alternatives=alternatives.scaled_by_zero
)
_declare(
    "inverse linalg_inv_ex linalg_slogdet linalg_solve_ex slogdet solve",
    preconditions=(preconditions.regular_matrix,),
)

# Writes by index.

_ACCUMULATE = _declare("scatter_reduce", undefined=(signed_overflow, nan_from_inf))
_ADDING = {("accumulate", True): _SUM}
_declare(
    "index_put index_put_impl", _MOVE, picks=any_writer(choices.index_put_writes), unless=_ADDING
)
_declare("put", _MOVE, picks=any_writer(choices.put_writes), unless=_ADDING)
_declare("index_copy", _MOVE, picks=any_writer(choices.index_copy_writes))
_declare(
    "scatter",
    _MOVE,
    picks=any_writer(choices.scatter_writes),
    unless={("reduce", True): _ACCUMULATE},
)

# Sums of squares.

_SQUARES = _declare(
    """
    cdist_backward mse_loss native_batch_norm_backward native_group_norm_backward
    native_layer_norm_backward fused_rms_norm renorm var var_mean weight_norm_interface
    """,
    shortcuts=(accuracy.overflowing_squares,),
)
_declare(
    "cdist_forward dist euclidean_dist hypot linalg_vector_norm norm pdist_forward std std_mean",
    _SQUARES,
    errors=(accuracy.denormal_squares,),
)
_declare(
    "native_batch_norm native_batch_norm_legit native_group_norm native_layer_norm",
    _SQUARES,
    magnitudes=accuracy.norm_magnitudes,
    errors=(accuracy.cancellation,),
)
_declare("batch_norm instance_norm", preconditions=(preconditions.fractional_momentum,))

# Sliding windows.

_STEPS = (preconditions.positive_steps,)
_declare(
    """
    avg_pool1d conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d lp_pool1d
    lp_pool2d lp_pool3d max_pool1d max_unpool1d
    """,
    preconditions=_STEPS,
)
_declare("channel_shuffle im2col", _MOVE, preconditions=_STEPS)
_declare("col2im", _SUM, preconditions=_STEPS, undefined=())
_declare("avg_pool2d avg_pool3d", _AVERAGE, preconditions=_STEPS)
_declare(
    "max_unpool2d max_unpool3d",
    _MOVE,
    preconditions=_STEPS,
    picks=any_writer(choices.unpool_writes),
)
for _axes in (2, 3):
    _declare(
        f"max_pool{_axes}d max_pool{_axes}d_with_indices",
        _CHOICE,
        preconditions=_STEPS,
        ranking=Ranking(pooled=_axes, window=choices.sliding_window),
    )
    _declare(
        f"adaptive_max_pool{_axes}d",
        _CHOICE,
        ranking=Ranking(pooled=_axes, window=choices.adaptive_window),
    )
_CONVOLUTION = _declare(
    "convolution_backward nnpack_spatial_convolution",
    _SUM,
    preconditions=_STEPS,
    terms=accuracy.kernel_terms,
    errors=(accuracy.cancellation, accuracy.transform),
    undefined=(),
)
_declare(
    "convolution",
    _CONVOLUTION,
    undefined=(signed_overflow, undefined.nan_from_zero_tap),
    alternatives=alternatives.multiplied_zeros,
)

# Interpolation and ranges.

_BLEND = _declare(
    """
    upsample_bicubic2d upsample_bicubic2d_aa upsample_bilinear2d upsample_bilinear2d_aa
    upsample_linear1d upsample_trilinear3d
    """,
    errors=(accuracy.positions,),
    fixed_point=True,
    undefined=(undefined.weightless_neighbour,),
    alternatives=alternatives.multiplied_neighbours,
)
_declare(
    "grid_sampler_2d grid_sampler_3d",
    _BLEND,
    undefined=(undefined.weightless_neighbour, undefined.infinite_position),
)
_RANGE = _declare(
    """
    grid_sampler_2d_backward grid_sampler_3d_backward upsample_bicubic2d_aa_backward
    upsample_bicubic2d_backward upsample_bilinear2d_aa_backward upsample_bilinear2d_backward
    upsample_linear1d_backward upsample_trilinear3d_backward
    """,
    errors=(accuracy.positions,),
)
_declare("arange", _RANGE, arithmetic=Arithmetic.CORRECTLY_ROUNDED)
_declare("linspace", _RANGE, alternatives=alternatives.linspace_formula)

# Attention, and layers that are random in training.

_DROPS = _declare(
    "gru lstm multi_head_attention_forward rnn_relu rnn_tanh", random_in_training=undefined.DROPOUT
)
_declare(
    """
    alpha_dropout dropout dropout1d dropout2d dropout3d feature_alpha_dropout feature_dropout
    """,
    _DROPS,
    composite=("self", "p", "training", "inplace"),
    undefined=(undefined.drops_everything,),
)
_declare(
    "bilinear",
    composite=("input1", "input2", "weight", "bias"),
    undefined=(undefined.autocast_inside,),
)
_declare("rrelu", random_in_training="rrelu")
_ATTENTION = _declare(
    "scaled_dot_product_flash_attention_for_cpu",
    _DROPS,
    preconditions=(preconditions.one_value_for_each_key,),
    undefined=(undefined.infinite_scores, nan_from_inf),
    alternatives=alternatives.attention_formula,
)
_declare(
    "scaled_dot_product_attention",
    _ATTENTION,
    composite=("query", "key", "value", "attn_mask", "dropout_p", "is_causal"),
    undefined=(undefined.infinite_scores,),
)
