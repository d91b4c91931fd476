"""Run PyTorch's own operator samples in forward mode, on PyTorch and on rushlight, and compare the tangents.

    python tests/parity/forward_conformance.py [PATTERN ...] [--dtypes float64,complex128] [--part 1/4] [--most N]

Each sample runs with tangents on all its differentiable inputs, then strided, and with a tangent on each alone. The
in-place form runs too. The operators that PyTorch lacks in forward mode are checked against its backward formulas.
Where PyTorch's two modes disagree, as for a tangent of `cholesky` that is not symmetric, its backward formula is also
accepted, and those cases are listed.

With `--nested`, rushlight is its own reference: `jvp` is compared under `vmap`, `grad` and another `jvp`, and over
`vmap` and `grad`, with the same derivatives in reverse mode.
"""

import argparse
import collections
import faulthandler
import functools
import importlib
import sys
import warnings

import numpy as np
import torch

import rushlight

if __package__:
    from . import conformance
else:
    import conformance

# These round to fewer bits, or give a gradient to each of several elements of which only one is kept.
INEXACT_GRADIENTS = ["bfloat16", "cfloat", "chalf", "float", "half", "*.max_unpool*"]
# These have second derivatives only along Hermitian matrices.
OF_HERMITIAN = ["linalg.cholesky", "linalg.cholesky_ex", "linalg.pinv.hermitian"]
BY_BACKWARD_ONLY = collections.Counter()


class Missing(Exception):
    """The operator lacks this form even without tangents."""


def function_of(library, op, in_place=False):
    if in_place:
        method = getattr(library.Tensor, op.name + "_")
        return lambda input, *args, **kwargs: method(input.clone(), *args, **kwargs)
    if op.full_name == "linalg.pinv.singular":  # its samples are two factors of a matrix of low rank
        return lambda left, right: library.linalg.pinv(left @ right.mT)
    return (
        functools.partial(conformance.REORDERED[op.name], library)
        if op.name in conformance.REORDERED
        else conformance.comparable(library, op)
    )


def direction(library, like, seed):
    """A fixed tensor to go with `like`."""
    generator = np.random.default_rng(seed)
    values = generator.uniform(-1, 1, tuple(like.shape))
    values = values + 1j * generator.uniform(-1, 1, tuple(like.shape)) if like.is_complex() else values
    return library.tensor(np.array(values), dtype=like.dtype, device=like.device)


def substituted(value, replacements):
    if isinstance(value, dict):
        return {key: substituted(item, replacements) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(substituted(item, replacements) for item in value)
    return replacements.get(id(value), value)


def as_function(library, function, sample, strided, chosen, device="cpu"):
    """The sample's inexact outputs as a function of its differentiable inputs, or of the `chosen` one, and those."""
    leaves = []
    arguments = conformance.carry(((sample.input, *sample.args), sample.kwargs), library, device, strided, leaves)
    leaves = [leaf.requires_grad_(False) for leaf in leaves]
    varied = leaves if chosen is None else [leaves[chosen]]

    def outputs(*inputs):
        args, kwargs = substituted(arguments, {id(old): new for old, new in zip(varied, inputs, strict=True)})
        found = [own for own in conformance.flatten(function(*args, **kwargs)) if isinstance(own, library.Tensor)]
        return tuple(own for own in found if own.is_floating_point() or own.is_complex())

    return outputs, varied


def forward(library, function, inputs):
    """Each output, and its tangent."""
    duals = importlib.import_module(f"{library.__name__}.autograd.forward_ad")
    with duals.dual_level():
        given = [duals.make_dual(input, direction(library, input, place)) for place, input in enumerate(inputs)]
        pairs = [duals.unpack_dual(output) for output in function(*given)]
        return [own for y, tangent in pairs for own in (y, library.zeros_like(y) if tangent is None else tangent)]


def by_backward(function, inputs):
    """What `forward` should give, from PyTorch's backward formulas."""
    inputs = [input.detach().requires_grad_() for input in inputs]
    outputs = function(*inputs)
    weights = [torch.ones_like(output, requires_grad=True) for output in outputs]
    total = sum((weight.conj() * output).real.sum() for weight, output in zip(weights, outputs, strict=True))
    gradients = torch.autograd.grad(total, inputs, create_graph=True, materialize_grads=True)
    total = sum((direction(torch, own, place).conj() * own).real.sum() for place, own in enumerate(gradients))
    found = torch.autograd.grad(total, weights, materialize_grads=True)
    return [own for pair in zip(outputs, found, strict=True) for own in pair]


def described(tensors):
    return [(conformance.dtype_name(tensor), conformance.to_numpy(tensor)) for tensor in tensors]


def compare(actual, expected, has_values=True, labels=("output", "tangent"), precision=None):
    if len(actual) != len(expected):
        raise conformance.Wrong(f"{len(actual)} results, not {len(expected)}")
    for index, ((dtype, array), (wanted_dtype, wanted)) in enumerate(zip(actual, expected, strict=True)):
        label = f"{labels[index % len(labels)]} {index // len(labels)}"
        if (dtype, array.shape) != (wanted_dtype, wanted.shape):
            raise conformance.Wrong(f"{label} is {dtype}{list(array.shape)}, not {wanted_dtype}{list(wanted.shape)}")
        if has_values and not conformance.close(array, wanted, precision or dtype):
            worst = np.argsort(-np.nan_to_num(np.abs(array - wanted), nan=np.inf).ravel())[:3]
            raise conformance.Wrong(f"{label} has {array.ravel()[worst]}, not {wanted.ravel()[worst]}")


def samples(op, dtypes, most):
    for dtype in dtypes if op.supports_autograd else ():
        for sample in conformance.samples_of(op, dtype, True, most):
            values = conformance.flatten([sample.input, sample.args, list(sample.kwargs.values())])
            count = sum(isinstance(value, torch.Tensor) and value.requires_grad for value in values)
            if count and not any(map(callable, values)):
                yield sample, count


def against_pytorch(op, sample, count, device):
    """A description and a check for each way to run the sample that PyTorch accepts."""
    ways = [(False, None, False), *([] if op.name.startswith("as_strided") else [(True, None, False)])]
    ways += [(False, chosen, False) for chosen in range(min(count, 4) * (count > 1))]
    ways += [(False, None, True)] * (hasattr(rushlight.Tensor, op.name + "_") and op.name not in conformance.REORDERED)
    # A few samples have one input in single precision, and what is computed from that is no more exact.
    precision = (
        "float32" if conformance.has_tensor([sample.args, list(sample.kwargs.values())], torch.float32) else None
    )
    for strided, chosen, in_place in ways:
        state = torch.get_rng_state()
        try:
            function, inputs = as_function(torch, function_of(torch, op, in_place), sample, strided, chosen)
            expected = forward(torch, function, inputs) if op.supports_forward_ad else by_backward(function, inputs)
            expected = described(expected)
        except Exception:
            continue
        has_values = not conformance.matches(op.name, conformance.UNSPECIFIED_VALUES) and torch.equal(
            state, torch.get_rng_state()
        )

        ours = as_function(rushlight, function_of(rushlight, op, in_place), sample, strided, chosen, device)
        run = functools.partial(check_tangents, op, ours, (function, inputs), expected, has_values, precision)
        yield f"{strided=} {chosen=} {in_place=}", run


def check_tangents(op, ours, theirs, expected, has_values, precision):
    try:
        ours[0](*ours[1])
    except NotImplementedError as error:
        raise Missing(error) from None
    actual = described(forward(rushlight, *ours))
    try:
        compare(actual, expected, has_values, precision=precision)
    except conformance.Wrong as fault:
        try:
            compare(actual, described(by_backward(*theirs)))
        except Exception:
            raise fault from None
        BY_BACKWARD_ONLY[op.full_name] += 1


def nestings(op, sample, count, device):
    """As `against_pytorch`, for `jvp` with other transforms. The function is made real and nonlinear."""
    func = rushlight.func
    function, inputs = as_function(rushlight, function_of(rushlight, op), sample, False, None, device)

    def parts(tensor):
        return (rushlight.view_as_real(tensor) if tensor.is_complex() else tensor).reshape(-1).double()

    def whole(flat, like):
        return rushlight.view_as_complex(flat.view(*like.shape, 2).clone()) if like.is_complex() else flat.view_as(like)

    def f(x):
        pieces = x.split([parts(input).numel() for input in inputs])
        first, *rest = map(whole, pieces, inputs)
        first = (first + first.mH) / 2 if op.full_name in OF_HERMITIAN else first
        y = rushlight.cat([parts(own) for own in function(first, *rest)])
        return (y * direction(rushlight, y, 7) + y * y * 0.01).sum(), y

    def scalar(x):
        return f(x)[0]

    def along(function, v):
        return lambda x: func.jvp(function, (x,), (v,))[1]

    state = rushlight.get_rng_state()
    try:
        x = rushlight.cat([parts(input) for input in inputs])
        u, v = direction(rushlight, x, 1), direction(rushlight, x, 2)
        gradient, pull_back = func.vjp(func.grad(scalar), x)
        (product,) = pull_back(v)
    except Exception:
        return
    is_sound = bool((gradient + product).isfinite().all()) and rushlight.equal(state, rushlight.get_rng_state())
    if not is_sound or conformance.matches(op.name, [*conformance.UNSPECIFIED_VALUES, *INEXACT_GRADIENTS]):
        return
    pair, twice = rushlight.stack([u, v]), rushlight.stack([x, x])
    ways = {
        "jvp(grad)": (lambda: along(func.grad(scalar), v)(x), product),
        "grad(jvp)": (lambda: func.grad(along(scalar, v))(x), product),
        "jvp(jvp)": (lambda: along(along(scalar, v), u)(x), product @ u),
        "vmap(jvp)": (lambda: func.vmap(lambda w: along(scalar, w)(x))(pair), pair @ gradient),
        "vmap(jvp) of both": (lambda: func.vmap(lambda z, w: along(scalar, w)(z))(twice, pair), pair @ gradient),
        "jvp(vmap)": (lambda: along(func.vmap(scalar), pair)(twice), pair @ gradient),
    }
    if op.name in ("nn.functional.batch_norm", "nn.functional.instance_norm"):  # samples cannot share running means
        del ways["vmap(jvp) of both"], ways["jvp(vmap)"]
    for name, (run, wanted) in ways.items():
        yield name, lambda run=run, wanted=wanted: compare(described([run()]), described([wanted]), labels=["result"])


def check(op, dtypes, most=None, ways=against_pytorch, device="cpu"):
    """The operator's verdict, how many cases agreed, how many there are, and the first fault."""
    try:
        function_of(rushlight, op)
    except AttributeError:
        return "missing", 0, 0, ""
    faults, total, worst_first = [], 0, ["WRONG", "refused", "missing"].index
    for sample, count in samples(op, dtypes, most):
        for way, run in ways(op, sample, count, device):
            total += 1
            try:
                run()
            except Exception as error:
                verdict = {conformance.Wrong: "WRONG", Missing: "missing"}.get(type(error), "refused")
                faults.append((verdict, f"{type(error).__name__}: {error} | {way} {sample.summary()}"))
    verdict, fault = min(faults, key=lambda fault: worst_first(fault[0]), default=("ok" if total else "no samples", ""))
    return verdict, total - len(faults), total, fault


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", help="shell patterns over names, such as 'nn.functional.conv*'")
    parser.add_argument("--dtypes", default="float64,complex128")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--part", default="1/1", help="such as 2/4, for the second quarter of the operators")
    parser.add_argument("--most", type=int, help="about how many samples to take of each operator and dtype")
    parser.add_argument("--nested", action="store_true", help="check jvp with other transforms")
    args = parser.parse_args()
    faulthandler.enable()
    warnings.simplefilter("ignore")

    part, parts = map(int, args.part.split("/"))
    dtypes = [getattr(torch, name) for name in args.dtypes.split(",")]
    counts, agreed = collections.Counter(), 0
    for op in conformance.select(args.patterns, "all")[part - 1 :: parts]:
        ways = nestings if args.nested else against_pytorch
        verdict, passed, total, fault = check(op, dtypes, args.most, ways, args.device)
        counts[verdict] += 1
        agreed += passed
        if verdict not in ("ok", "no samples"):
            mark = "" if op.supports_forward_ad else " (no forward mode in PyTorch)"
            print(f"{verdict:8}{op.full_name}{mark} {passed}/{total} {' '.join(fault.split())[:400]}", flush=True)
    if BY_BACKWARD_ONLY:
        print("Agree only with PyTorch's backward:", ", ".join(f"{name} {n}" for name, n in BY_BACKWARD_ONLY.items()))
    return conformance.summarise(counts, agreed)


if __name__ == "__main__":
    sys.exit(main())
