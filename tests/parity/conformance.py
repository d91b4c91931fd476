"""Run PyTorch's own operator samples (the OpInfo database in its wheel) on rushlight.

    python tests/parity/conformance.py [PATTERN ...] [--tier core|all] [--dtypes float32,int64,bool] [--device cpu]

For each sample both libraries get the same call. Compared: the result's dtype, shape and values,
contiguous and strided, and in single and double precision the gradients. Factors that are unique only up to sign or
order are compared by what they reconstruct. Needs torch and expecttest.

With `--device meta`, the library's own CPU is the reference. Compared: the dtype, shape and strides of results
and gradients. No random number may be drawn. Samples that need values must raise, and are counted apart.

With `--subclass`, the tensors are instances of a subclass. Its `__torch_function__` must be called once, with the
function that was called, and the results must keep the class and equal those of plain tensors.

An operator is `ok` when every sample agrees, `missing` when the name does not exist, `refused`
when a sample raises, and `WRONG` when a sample gives another answer without raising.
"""

import argparse
import collections
import faulthandler
import fnmatch
import functools
import importlib
import itertools
import sys
import warnings

import numpy as np
import torch
from torch.testing._internal import common_utils
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo import core

# For each list of samples, PyTorch inspects the whole stack to find the `unittest` method that asks. There is none.
common_utils.extract_test_fn = core.extract_test_fn = lambda: None

NOT_PUBLIC = """
    _[a-z]* torch.* jiterator* native_* masked.* *_backward *.triton_optimized *.without_cudnn *.decomposed slice
    hash_tensor
""".split()
BEYOND_CORE = """
    fft.* linalg.* special.* signal.* sparse.* to_sparse *stft *complex* cdouble cfloat chalf polar angle real imag
    view_as_real conj* resolve_* isreal H mH *_scatter as_strided.* empty_permuted resize* cholesky* lu lu_* geqrf
    ormqr *svd* pca* pinverse logdet matrix_exp triangular_solve *gamma* i0 histogram* gradient *trapezoid trapz
    corrcoef cov frexp ldexp nextafter gcd lcm combinations index_reduce.* nonzero_static nanquantile norm.nuc put
    renorm mode grid_sampler_* cauchy geometric log_normal *.tensor_overload *.linear_cross_entropy* *.fractional_*
    *.multi_margin_loss *.multilabel_margin_loss *.pdist *.rrelu *alpha_dropout* *.upsample_* *.max_unpool*
    *.triplet_margin_with_distance_loss [!i]*_copy unsafe_*
""".split()
CORE_ANYWAY = ["linalg.norm", "linalg.vector_norm", "masked_scatter"]
ONLY_IN_PLACE = {"cauchy", "exponential", "geometric", "log_normal", "uniform"}
UNSPECIFIED_VALUES = ["*empty*", "resize*", "linalg.ldl_factor*"]
UNSPECIFIED_TIES = {"topk", "kthvalue", "median", "nanmedian", "mode"}
# Tests of a sample and a result's label, for values that PyTorch gets wrong. Other tests hold ours to the right ones.
PYTORCH_IS_WRONG = {
    # Its gradient goes to the overwritten elements, and fails its own gradcheck.
    "as_strided_scatter": lambda sample, label: label == "gradient 0",
    # Its gradient is NaN for any complex input.
    "renorm": lambda sample, label: label == "gradient 0" and sample.input.is_complex() and sample.args[0] == np.inf,
    # It gives NaN even for a diagonal matrix.
    "matrix_exp": lambda sample, label: sample.input.dtype == torch.bfloat16,
    # It is off by up to 7e-7, by mpmath.
    **dict.fromkeys(
        ("special.bessel_j0", "special.bessel_y1"), lambda sample, label: sample.input.dtype == torch.float64
    ),
}
# As in PyTorch, an override is told of these operators' methods.
AS_METHODS = {
    "__radd__": "add",
    "__rmul__": "mul",
    "__rand__": "bitwise_and",
    "__ror__": "bitwise_or",
    "__rxor__": "bitwise_xor",
}
# A run that takes only some samples leaves out inputs with more elements. Only `grid_sampler_3d` has such.
LARGEST_SAMPLED = 100_000
DIFFERENTIABLE = (torch.float32, torch.float64, torch.complex64, torch.complex128)
TOLERANCE = {"float64": 1e-7, "float32": 2e-4, "float16": 1e-2, "bfloat16": 5e-2, "complex128": 1e-7, "complex64": 2e-4}
# These samples list their arguments in another order than the function takes them, so `check` skips them.
REORDERED = {
    "einsum": lambda library, operands, equation: library.einsum(equation, *operands),
    "where": lambda library, input, condition, other: library.where(condition, input, other),
    "nn.functional.embedding": lambda library, weight, input, **options: library.nn.functional.embedding(
        input, weight, **options
    ),
}


def has_tensor(values, dtype=None):
    return any(isinstance(value, torch.Tensor) and dtype in (None, value.dtype) for value in flatten(values))


# The operators that cannot run on the meta device, each with a test of the samples to which that applies.
NEEDS_VALUES = {
    # The answer is a Python number or bool.
    **dict.fromkeys(("allclose", "equal", "item"), lambda sample: True),
    # The values decide the result's shape.
    **dict.fromkeys(
        ("argwhere", "bincount", "masked_select", "nonzero", "to_sparse", "unique", "unique_consecutive"),
        lambda sample: True,
    ),
    "__getitem__": lambda sample: has_tensor(sample.args, torch.bool),
    "nn.functional.one_hot": lambda sample: sample.kwargs["num_classes"] == -1,
    "repeat_interleave": lambda sample: has_tensor([sample.kwargs["repeats"]]) and "output_size" not in sample.kwargs,
    # A tensor says where a view starts.
    **dict.fromkeys(("narrow", "tensor_split"), lambda sample: has_tensor(sample.args)),
}


class Wrong(Exception):
    """The library returned something other than PyTorch's answer."""


def matches(name, patterns):
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def dtype_name(tensor):
    return str(tensor.dtype).rpartition(".")[2]


def rebuilt(left, values, right):
    count = values.shape[-1]
    return values, (left[..., :count] * values.unsqueeze(-2)) @ right[..., :count, :]


def power_sums(values):
    return values.sum(-1), (values * values).sum(-1), values.abs().sum(-1)


def eigenpair_invariants(matrix, values, vectors):
    residual = matrix.to(vectors.dtype) @ vectors - vectors * values.unsqueeze(-2)
    return *power_sums(values), residual, vectors.abs().square().sum(-2)


# For factors that are not unique: what every right answer has in common, from the matrix and the result.
INVARIANTS = {
    "svd": lambda matrix, result: rebuilt(result[0], result[1], result[2].mH),
    "linalg.svd": lambda matrix, result: rebuilt(*result),
    "linalg.eigh": lambda matrix, result: rebuilt(result[1], result[0], result[1].mH),
    "linalg.eig": lambda matrix, result: eigenpair_invariants(matrix, *result),
    "linalg.eigvals": lambda matrix, result: power_sums(result),
}


def comparable(library, op):
    """The operator, as a function whose results two right implementations agree on."""
    function = resolve(library, op.name, is_method(op))
    if op.name in INVARIANTS:
        return lambda matrix, *args, **kwargs: INVARIANTS[op.name](matrix, function(matrix, *args, **kwargs))
    if op.name in ("sort", "argsort") and library is torch:
        # Unless asked to be stable, PyTorch leaves the order of equal elements open. Ours is always the stable one.
        return lambda x, dim=-1, descending=False, stable=True: function(x, dim=dim, descending=descending, stable=True)
    return function


def resolve(library, name, as_method):
    """The function, method or property called `name`."""
    if not as_method:
        return functools.reduce(getattr, name.split("."), library)
    name += "_" if name in ONLY_IN_PLACE else ""
    getattr(library.Tensor, name)

    def call(tensor, *args, **kwargs):
        member = getattr(tensor, name)
        return member(*args, **kwargs) if callable(member) else member

    return call


def to_numpy(tensor):
    tensor = tensor.detach().cpu()
    tensor = tensor.to_dense() if "sparse" in str(tensor.layout) else tensor.resolve_conj().resolve_neg()
    return np.array((tensor.float() if dtype_name(tensor) == "bfloat16" else tensor).numpy())


def carry(value, library, device, strided, leaves):
    """Rebuild an argument in `library`, adding tensors that need a gradient to `leaves`."""
    if isinstance(value, torch.Tensor):
        array, dtype = to_numpy(value.resolve_conj()), getattr(library, dtype_name(value))
        if strided and array.ndim:
            tensor = library.tensor(np.stack([array, array], -1), dtype=dtype, device=device)[..., 1].detach()
        else:
            tensor = library.tensor(array, dtype=dtype, device=device)
        if value.requires_grad:
            leaves.append(tensor.requires_grad_())
        return tensor
    if isinstance(value, (torch.dtype, torch.memory_format, torch.layout)):
        return getattr(library, str(value).rpartition(".")[2])
    if isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu"):
        return device
    if type(value).__name__ == "LinearCrossEntropyOptions":  # which older versions of PyTorch lack
        return library.nn.LinearCrossEntropyOptions(**carry(vars(value), library, device, strided, leaves))
    if isinstance(value, dict):
        return {key: carry(item, library, device, strided, leaves) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [carry(item, library, device, strided, leaves) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def flatten(value):
    return [leaf for item in value for leaf in flatten(item)] if isinstance(value, (list, tuple)) else [value]


def run(library, function, sample, device, strided):
    """One call's results and input gradients, each as (label, dtype, array)."""
    leaves = []
    args, kwargs = carry(((sample.input, *sample.args), sample.kwargs), library, device, strided, leaves)
    results, total = [], None
    for index, output in enumerate(flatten(function(*args, **kwargs))):
        if not isinstance(output, library.Tensor):
            results.append((f"output {index}", type(output).__name__, np.array(0 if output is None else output)))
            continue
        results.append((f"output {index}", dtype_name(output), to_numpy(output)))
        if leaves and output.requires_grad:
            weights = np.random.default_rng(index).uniform(0.5, 1.5, tuple(output.shape))
            term = (output * library.tensor(weights, dtype=output.dtype, device=output.device)).sum()
            term = term.real + 0.5 * term.imag if term.is_complex() else term
            total = term if total is None else total + term
    if total is not None:
        total.backward()
    for index, leaf in enumerate(leaves):
        gradient = np.zeros(tuple(leaf.shape)) if leaf.grad is None else to_numpy(leaf.grad)
        results.append((f"gradient {index}", dtype_name(leaf), gradient))
    return results


def in_float64(op, sample):
    """PyTorch's results for the same sample computed in float64, or None where it has none."""

    def widen(value):
        if isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex()):
            wide = value.detach().to(torch.promote_types(value.dtype, torch.float64))
            return wide.requires_grad_(value.requires_grad)
        return value

    try:
        return run(torch, comparable(torch, op), sample.transform(widen), "cpu", False)
    except Exception:
        return None


def close(actual, expected, dtype, slack=0.0):
    if np.array_equal(actual, expected):
        return True
    if dtype not in TOLERANCE and dtype != "float" and not dtype.startswith("complex"):
        return False
    tolerance = TOLERANCE.get(dtype, TOLERANCE["float32"])
    finite = np.abs(expected[np.isfinite(expected)])
    floor = tolerance * max(1.0, float(np.median(finite)) if finite.size else 0.0)
    return np.allclose(actual, expected, rtol=tolerance, atol=floor + slack, equal_nan=True)


def within_rounding(actual, expected, dtype, exact):
    """Whether `actual` is about as near to the float64 answer as PyTorch's own result is."""
    if dtype not in TOLERANCE or exact.shape != expected.shape or not np.isfinite(exact - expected).all():
        return False
    return close(actual, exact, dtype, slack=4 * float(np.abs(exact - expected).max()))


def compare(actual, expected, values_of, exact):
    if len(actual) != len(expected):
        raise Wrong(f"{len(actual)} results, not {len(expected)}")
    for index, ((label, dtype, array), (_, wanted_dtype, wanted)) in enumerate(zip(actual, expected, strict=True)):
        if (dtype, array.shape) != (wanted_dtype, wanted.shape):
            raise Wrong(f"{label} is {dtype}{list(array.shape)}, not {wanted_dtype}{list(wanted.shape)}")
        if not values_of(label) or close(array, wanted, dtype):
            continue
        wide = exact()
        if wide is None or not within_rounding(array, wanted, dtype, wide[index][2]):
            raise Wrong(f"{label} is {array.ravel()[:4]}..., not {wanted.ravel()[:4]}...")


def samples_of(op, dtype, requires_grad, most=None, first=0):
    """PyTorch's samples, if it has the operator for the dtype: all, or up to `most` that are evenly spaced."""
    if dtype not in op.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    samples = op.sample_inputs("cpu", dtype, requires_grad=requires_grad and op.supports_autograd)
    if not most:
        return samples
    samples = list(samples)
    step = len(samples) // most + 1
    return samples[first % step :: step]


def cases(op, dtypes, most=None):
    """Each (sample, strided, PyTorch's results, which labels to compare by value) that PyTorch accepts."""
    function = comparable(torch, op)
    # Each dtype starts at another sample, so that together they reach more of them.
    for first, dtype in enumerate(dtypes):
        for sample in samples_of(op, dtype, dtype in DIFFERENTIABLE, most, first):
            if any(map(callable, sample.kwargs.values())):  # a function of PyTorch's cannot be carried over
                continue
            if most and isinstance(sample.input, torch.Tensor) and sample.input.numel() > LARGEST_SAMPLED:
                continue
            for strided in (False,) if op.name.startswith("as_strided") else (False, True):
                state = torch.get_rng_state()
                try:
                    expected = run(torch, function, sample, "cpu", strided)
                except Exception:
                    continue
                if matches(op.name, UNSPECIFIED_VALUES) or not torch.equal(state, torch.get_rng_state()):
                    yield sample, strided, expected, lambda label: False
                elif op.name in UNSPECIFIED_TIES:
                    yield sample, strided, expected, lambda label: label != "output 1"
                elif is_wrong := PYTORCH_IS_WRONG.get(op.name):
                    yield sample, strided, expected, lambda label, own=sample, test=is_wrong: not test(own, label)
                else:
                    yield sample, strided, expected, lambda label: True


def reported_as(library, op):
    """The function that a `__torch_function__` must be told of."""
    if not is_method(op):
        return resolve(library, op.name, False)
    member = getattr(library.Tensor, AS_METHODS.get(op.name, op.name + "_" * (op.name in ONLY_IN_PLACE)))
    return member if callable(member) else member.__get__


def check_subclass(op, library, dtypes, most=None):
    """As `check`, on about `most` samples of each dtype, with each tensor an instance of a subclass."""
    try:
        function, wanted = resolve(library, op.name, is_method(op)), reported_as(library, op)
    except AttributeError:
        return "missing", 0, 0, ""
    if op.name in REORDERED:
        function = functools.partial(REORDERED[op.name], library)
    calls, faults, total = [], [], 0

    class Logged(library.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            calls.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    def outputs(sample, cls):
        def convert(value):
            if isinstance(value, (list, tuple)):
                return type(value)(map(convert, value))
            return value.as_subclass(cls) if isinstance(value, library.Tensor) else value

        args, kwargs = carry(((sample.input, *sample.args), sample.kwargs), library, "cpu", False, [])
        args, kwargs = convert(args), {key: convert(value) for key, value in kwargs.items()}
        library.manual_seed(0)
        calls.clear()
        return flatten(function(*args, **kwargs))

    def described(values):
        tensors = [value.as_subclass(library.Tensor) for value in values if isinstance(value, library.Tensor)]
        is_specified = not matches(op.name, UNSPECIFIED_VALUES)
        return [(own.dtype, own.shape, own.requires_grad, is_specified and to_numpy(own).tobytes()) for own in tensors]

    for dtype in dtypes:
        for sample in samples_of(op, dtype, dtype.is_floating_point, most):
            try:
                expected = described(outputs(sample, library.Tensor))
            except Exception:
                continue
            if not any(isinstance(own, torch.Tensor) for own in flatten([sample.input, sample.args])):
                continue
            total += 1
            try:
                results = outputs(sample, Logged)
                if calls != [wanted]:
                    raise Wrong(f"the override was told of {calls}, not of {wanted}")
                if any(isinstance(own, library.Tensor) and type(own) is not Logged for own in results):
                    raise Wrong("a result has lost the class")
                if described(results) != expected:
                    raise Wrong("the results differ from those of plain tensors")
            except Exception as error:
                verdict = "WRONG" if isinstance(error, Wrong) else "refused"
                faults.append((verdict, f"{type(error).__name__}: {error} | {sample.summary()}"))
    verdict, fault = min(faults, default=("ok" if total else "no samples", ""))
    return verdict, total - len(faults), total, fault


def is_method(op):
    return "." not in op.name and (op.name.startswith("__") or not callable(getattr(torch, op.name, None)))


def check(op, library, device, dtypes, most=None):
    """The operator's verdict, how many cases agreed, how many there are, and the first fault."""
    try:
        function = comparable(library, op)
    except AttributeError:
        return "missing", 0, 0, ""
    faults, total, failed = {}, 0, 0
    for sample, strided, expected, values_of in cases(op, dtypes, most):
        total += 1
        try:
            actual = run(library, function, sample, device, strided)
            compare(actual, expected, values_of, functools.cache(functools.partial(in_float64, op, sample)))
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a Rust panic is not an Exception
            failed += 1
            verdict = "WRONG" if isinstance(error, Wrong) else "refused"
            faults.setdefault(verdict, f"{type(error).__name__}: {error} | strided={strided} {sample.summary()}")
    verdict = next((name for name in ("WRONG", "refused") if name in faults), "ok" if total else "no samples")
    return verdict, total - failed, total, faults.get(verdict, "")


def layouts(library, function, sample, device, strided):
    """The dtype, shape and strides of one call's results and input gradients, which must all be on `device`."""

    def describe(value):
        if not isinstance(value, library.Tensor):
            return value
        if value.device.type != device:
            raise Wrong(f"a result is on {value.device}")
        return value.dtype, tuple(value.shape), None if value.is_sparse else value.stride(), value.requires_grad

    leaves = []
    args, kwargs = carry(((sample.input, *sample.args), sample.kwargs), library, device, strided, leaves)
    # Only a call without tensors is told the device, so that nothing else can lean on the default.
    with library.device("cpu" if has_tensor((sample.input, *sample.args)) else device):
        outputs = flatten(function(*args, **kwargs))
    results = [describe(output) for output in outputs]
    recorded = [output for output in outputs if leaves and getattr(output, "requires_grad", False)]
    if recorded:
        sum(output.sum() for output in recorded).backward()
    return results + [describe(leaf.grad) for leaf in leaves]


def check_meta(op, library, dtypes, most=None, left_out=None):
    """As `check`, on about `most` samples of each dtype. `left_out` counts the cases that need values."""
    try:
        function = resolve(library, op.name, is_method(op))
    except AttributeError:
        return "missing", 0, 0, ""
    if op.name in REORDERED:
        function = functools.partial(REORDERED[op.name], library)
    left_out = collections.Counter() if left_out is None else left_out
    faults, total = [], 0
    for dtype in dtypes:
        for sample, strided in itertools.product(samples_of(op, dtype, dtype.is_floating_point, most), (False, True)):
            try:
                expected = layouts(library, function, sample, "cpu", strided)
            except Exception:
                continue
            state, needs_values = library.get_rng_state(), NEEDS_VALUES.get(op.name, lambda sample: False)(sample)
            try:
                actual = layouts(library, function, sample, "meta", strided)
                if actual != expected:
                    raise Wrong(f"{actual}, not {expected}")
                if not library.equal(state, library.get_rng_state()):
                    raise Wrong("the CPU's generator has moved")
            except Exception as error:
                if needs_values and isinstance(error, RuntimeError) and "meta" in str(error):
                    left_out[op.full_name] += 1
                    continue
                verdict = "WRONG" if isinstance(error, Wrong) else "refused"
                faults.append((verdict, f"{type(error).__name__}: {error} | strided={strided} {sample.summary()}"))
            total += 1
    verdict, fault = min(faults, default=("ok" if total else "no samples", ""))
    return verdict, total - len(faults), total, fault


def select(patterns=(), tier="core"):
    """The public operators that match a pattern, or with none, those of the tier."""
    public = [op for op in op_db if not matches(op.full_name, NOT_PUBLIC)]
    if patterns:
        return [op for op in public if matches(op.full_name, patterns)]
    return [
        op for op in public if tier == "all" or op.full_name in CORE_ANYWAY or not matches(op.full_name, BEYOND_CORE)
    ]


def summarise(counts, agreed):
    """Prints the last line of a run, from the count of each verdict, and returns the exit status."""
    judged = counts.total() - counts["no samples"]
    print(
        f"{counts['ok']} of {judged} operators ok ({agreed} cases); "
        f"{counts['WRONG']} wrong, {counts['refused']} refused, {counts['missing']} missing"
    )
    return int(not judged or counts["ok"] < judged)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", help="shell patterns over names, such as 'nn.functional.conv*'")
    parser.add_argument("--library", default="rushlight")
    parser.add_argument("--tier", choices=["core", "all"], default="core")
    parser.add_argument("--dtypes", default="float32,int64,bool")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--subclass", action="store_true", help="check __torch_function__ in place of values")
    parser.add_argument("--list", action="store_true", help="print the selected names and stop")
    args = parser.parse_args()
    faulthandler.enable()
    warnings.simplefilter("ignore")

    selected = select(args.patterns, args.tier)
    if args.list:
        print(*(op.full_name for op in selected))
        return 0

    library = importlib.import_module(args.library)
    dtypes = [getattr(torch, name) for name in args.dtypes.split(",")]
    counts, left_out, agreed = collections.Counter(), collections.Counter(), 0
    for op in selected:
        if args.subclass:
            verdict, passed, total, fault = check_subclass(op, library, dtypes)
        elif args.device == "meta":
            verdict, passed, total, fault = check_meta(op, library, dtypes, left_out=left_out)
        else:
            verdict, passed, total, fault = check(op, library, args.device, dtypes)
        counts[verdict] += 1
        agreed += passed
        if verdict not in ("ok", "no samples"):
            print(f"{verdict:8}{op.full_name} {passed}/{total} {' '.join(fault.split())[:500]}", flush=True)
    if left_out:
        print(f"{left_out.total()} cases need values:", ", ".join(f"{name} {n}" for name, n in left_out.items()))
    return summarise(counts, agreed)


if __name__ == "__main__":
    sys.exit(main())
