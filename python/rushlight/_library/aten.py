"""`ops.aten`: PyTorch's names for the operations that exist here.

An overload is listed only where the public function of its name takes the overload's arguments, in the same places.
"""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

from rushlight._C import Tensor
from rushlight._library.operators import OpOverload

# The overloads, and the operators that have just those.
_TABLE: dict[str, str] = {
    "default": """_pin_memory _sparse_addmm _to_copy
        abs abs_ absolute absolute_ acos acos_ acosh acosh_ adaptive_avg_pool1d
        adaptive_avg_pool2d addcdiv addcdiv_ addcmul addcmul_ addmm addmm_ addr adjoint alias allclose alpha_dropout
        amax amin aminmax arccos arccos_ arccosh arccosh_ arcsin arcsin_ arcsinh arcsinh_ arctan arctan2 arctan2_
        arctan_ arctanh arctanh_ argmax argmin argwhere asin asin_ asinh asinh_ atan atan2 atan2_ atan_ atanh atanh_
        avg_pool1d avg_pool2d baddbmm baddbmm_ bilinear bincount bitwise_not bitwise_not_ bmm broadcast_tensors
        broadcast_to can_cast cat cauchy_ ceil ceil_ celu celu_ channel_shuffle chunk clone column_stack combinations
        concat concatenate conj constant_pad_nd contiguous conv_tbc copy_ corrcoef cos cos_ cosh cosh_ cosine_similarity
        cov cross cummax cummin cumprod cumprod_ cumsum cumsum_ deg2rad deg2rad_ dense_dim det detach detach_ diag
        diag_embed diagflat diagonal diff digamma digamma_ dim dist dot dropout dropout_ dstack empty_like empty_strided
        equal erf erf_ erfc erfc_ erfinv erfinv_ exp exp2 exp2_ exp_ expand_as expm1 expm1_ exponential_
        feature_alpha_dropout feature_dropout feature_dropout_ fill_diagonal_ fix fix_ flip fliplr flipud floor floor_
        fmax fmin frac frac_ full full_like gather gcd gcd_ gelu geometric_ ger get_device group_norm hardshrink
        hardsigmoid hardswish heaviside heaviside_ histc hstack hypot hypot_ index_copy index_copy_ index_select inner
        inverse is_complex is_contiguous is_floating_point is_same_size is_signed isclose isfinite isinf isnan isneginf
        isposinf kron layer_norm lcm lcm_ ldexp_ leaky_relu leaky_relu_ lgamma lgamma_ linalg_cholesky linalg_cross
        linalg_det linalg_diagonal linalg_inv linalg_matmul linalg_matrix_power linalg_multi_dot linalg_norm linalg_qr
        linalg_slogdet linalg_solve linalg_solve_triangular linalg_svdvals linalg_vecdot linalg_vector_norm linear
        linspace log log10 log10_ log1p log1p_ log2 log2_ log_ log_normal_ logaddexp logaddexp2 logcumsumexp logdet
        logical_and logical_and_ logical_not logical_not_ logical_or logical_or_ logical_xor logical_xor_ logit logit_
        logspace logsumexp masked_scatter masked_scatter_ masked_select matmul matrix_power max_pool1d
        max_pool1d_with_indices max_pool2d max_pool2d_with_indices max_pool3d max_pool3d_with_indices maximum meshgrid
        minimum mish mm mode msort multinomial mvlgamma mvlgamma_ nan_to_num nan_to_num_ nanmean nansum narrow neg neg_
        negative negative_ new_empty new_empty_strided new_full new_ones new_zeros nonzero normal_ numel one_hot ones
        ones_like outer pad pairwise_distance pdist permute pixel_shuffle pixel_unshuffle poisson polygamma polygamma_
        positive put put_ rad2deg rad2deg_ rand rand_like randn randn_like randperm ravel real reciprocal reciprocal_
        relu relu6 relu_ renorm renorm_ repeat requires_grad_ reshape reshape_as resolve_conj resolve_neg rms_norm roll
        rot90 row_stack rrelu rrelu_ rsqrt rsqrt_ scalar_tensor scatter_add scatter_add_ selu selu_ sgn sgn_ sigmoid
        sigmoid_ sign sign_ signbit silu sin sin_ sinc sinc_ sinh sinh_ slice_scatter slogdet softplus softshrink
        sparse_dim special_digamma special_entr special_erf special_erfc special_erfinv special_exp2 special_expit
        special_expm1 special_gammaln special_log1p special_log_softmax special_logit special_logsumexp
        special_multigammaln special_ndtr special_polygamma special_psi special_round special_sinc special_softmax
        split_with_sizes sqrt sqrt_ square square_ stack storage_offset sum_to_size swapaxes swapaxes_ swapdims
        swapdims_ t t_ take take_along_dim tan tan_ tanh tanh_ threshold threshold_ tile topk trace transpose_ tril
        tril_ tril_indices triu triu_ triu_indices trunc trunc_ type_as unfold uniform_ unsqueeze unsqueeze_ vdot
        cholesky_inverse cholesky_solve linalg_matrix_exp linalg_matrix_sqrth linalg_polar
        linalg_cond linalg_vander matrix_exp pinverse vander
        view_as vstack zero_ zeros zeros_like
        fft_fft fft_fft2 fft_fftfreq fft_fftn fft_fftshift fft_hfft fft_hfft2 fft_hfftn fft_ifft fft_ifft2 fft_ifftn
        fft_ifftshift fft_ihfft fft_ihfft2 fft_ihfftn fft_irfft fft_irfft2 fft_irfftn fft_rfft fft_rfft2 fft_rfftn
        alias_copy detach_copy diagonal_copy expand_copy i0 i0_ igamma igammac narrow_copy permute_copy
        special_airy_ai special_bessel_j0 special_bessel_j1 special_bessel_y0 special_bessel_y1 special_erfcx
        special_gammainc special_gammaincc special_i0 special_i0e special_i1 special_i1e special_log_ndtr
        special_modified_bessel_i0 special_modified_bessel_i1 special_modified_bessel_k0 special_modified_bessel_k1
        special_ndtri special_scaled_modified_bessel_k0 special_scaled_modified_bessel_k1
        special_spherical_bessel_j0 t_copy unfold_copy unsafe_chunk unsqueeze_copy""",
    "atol_rtol_float atol_rtol_tensor default rcond_tensor": "linalg_pinv",
    "atol_rtol_float atol_rtol_tensor default tol_tensor": "linalg_matrix_rank",
    "Scalar Tensor": """bitwise_and_ bitwise_or_ bitwise_xor_ bucketize copysign copysign_ div div_ divide divide_ eq
        eq_ fill fill_ floor_divide_ fmod fmod_ ge ge_ greater greater_ greater_equal greater_equal_ gt gt_ le le_ lerp
        lerp_ less less_ less_equal less_equal_ lt lt_ masked_fill masked_fill_ mul mul_ multiply multiply_ ne ne_
        not_equal not_equal_ pow_ remainder_ rsub true_divide true_divide_""",
    "Tensor": "add add_ index ldexp searchsorted slice sub sub_ subtract subtract_",
    "Tensor default": "clamp clamp_ clamp_max clamp_max_ clamp_min clamp_min_ clip clip_",
    "int": "log_softmax select size softmax stride transpose unbind",
    "Scalar Scalar_Tensor Tensor": "bitwise_and bitwise_or bitwise_xor remainder",
    "correction default dim": "std std_mean var var_mean",
    "default dim dims": "all any squeeze squeeze_",
    "Sequence default": "atleast_1d atleast_2d atleast_3d",
    "array int": "dsplit hsplit vsplit",
    "default dim": "mean median nanmedian",
    "default periodic": "bartlett_window blackman_window hann_window",
    "dx x": "cumulative_trapezoid trapezoid trapz",
    "Scalar Tensor_Scalar Tensor_Tensor": "float_power pow",
    "Scalar_Tensor Tensor Tensor_Scalar": "bitwise_left_shift bitwise_right_shift",
    "Tensor Tensor_Scalar": "bitwise_left_shift_ bitwise_right_shift_",
    "decimals default": "round round_",
    "default dim other": "max min",
    "default dim_IntList": "count_nonzero sum",
    "default other_scalar self_scalar": "special_xlog1py special_xlogy special_zeta",
    "default padding": "conv1d conv2d",
    "default scalar": "nanquantile quantile",
    "default stable": "argsort sort",
    "int intlist": "moveaxis movedim",
    "int_Scalar int_Tensor": "index_fill index_fill_",
    "src value": "scatter scatter_",
    "Scalar ScalarOpt_dim ScalarOpt_dim_dtype ScalarOpt_dtype": "norm",
    "Scalar ScalarOther ScalarSelf default self": "where",
    "Scalar default": "floor_divide",
    "Scalar_Other Scalar_Self Tensor": "xlogy",
    "Scalar_Other Tensor": "xlogy_",
    "Scalar_Tensor Tensor_Scalar Tensor_Tensor": "isin",
    "Tensor default p": "bernoulli",
    "Tensor float": "bernoulli_",
    "Tensor sizes": "split",
    "Tensor_Tensor Tensor_float float_Tensor float_float": "normal",
    "beta default periodic": "kaiser_window",
    "default dim_int": "prod",
    "default dtype": "view",
    "default from to": "random_",
    "default low": "randint",
    "default low_dtype": "randint_like",
    "default m": "eye",
    "default periodic periodic_alpha periodic_alpha_beta": "hamming_window",
    "default start start_step": "arange",
    "default str_ord": "linalg_matrix_norm",
    "dtype other": "to",
    "indices sections tensor_indices_or_sections": "tensor_split",
    "input": "conv_transpose2d",
    "memory_format": "empty",
    "self_int": "repeat_interleave",
    "using_ints": "flatten",
}
NAMES = {name: listed.split() for listed, names in _TABLE.items() for name in names.split()}


def _slice(input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    return input.movedim(dim, 0)[start:end:step].movedim(0, dim)


def _index(input: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return input[tuple(slice(None) if index is None else index for index in indices)]


def _to_copy(input: Tensor, *, layout: Any = None, pin_memory: bool | None = None, **options: Any) -> Tensor:
    if layout not in (None, input.layout):
        raise RuntimeError(f"_to_copy cannot change the layout to {layout}")
    copy: Tensor = input.to(**{name: value for name, value in options.items() if value is not None}, copy=True)
    return copy.pin_memory() if pin_memory and input.is_cuda and copy.is_cpu else copy


def _sparse_addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    product = mat1.mm(mat2) * alpha
    return product if beta == 0 else product.add(input, alpha=beta)


# Those that no public function stands for.
_WRITTEN_HERE: dict[str, Callable[..., Any]] = {
    "_pin_memory": lambda input, device=None: input.clone().pin_memory(),
    "_sparse_addmm": _sparse_addmm,
    "_to_copy": _to_copy,
    "alias": lambda input: input[...],
    "index": _index,
    "slice": _slice,
}


def function_for(name: str) -> Callable[..., Any] | None:
    family, _, rest = name.partition("_")
    if family in ("fft", "linalg", "special"):
        return getattr(import_module(f"rushlight.{family}"), rest, None)
    owners = (import_module("rushlight"), Tensor, import_module("rushlight.nn.functional"))
    found = (getattr(owner, name, None) for owner in owners)
    return _WRITTEN_HERE.get(name) or next(filter(callable, found), None)


class _BuiltIn(OpOverload):
    def __init__(self, name: str, overload: str) -> None:
        super().__init__(f"aten::{name}", overload)
        self._function: Any = function_for(name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if "self" in kwargs and not args:
            args = (kwargs.pop("self"),)
        return self._function(*args, **kwargs)


@cache
def overloads(name: str) -> dict[str, OpOverload]:
    return {overload: _BuiltIn(name, overload) for overload in NAMES.get(name, ())}
