"""Run PyTorch's operator samples under `vmap` in both libraries.

    python tests/parity/vmap_conformance.py [PATTERN ...] [--dtypes float32] [--most N] [--part I/N] [--loops]

Each sample is run with all its tensors batched, and with each one alone, on the first and on the last dimension.
Compared: the results' dtypes, shapes and values, and the gradients that `backward` gives through them. Operators with
an in-place method are also run through that. Where PyTorch's own `vmap` differs from a loop over the samples, the loop
is the reference. `--loops` lists the operations that had no rule, and ran once for each sample.
"""

import argparse
import collections
import contextlib
import faulthandler
import functools
import sys
import warnings

import torch
from torch.testing._internal.opinfo.core import SampleInput
from torch.utils._pytree import tree_flatten, tree_unflatten

import rushlight
from rushlight._transforms.batching import loop as looping

if __package__:
    from . import conformance
else:
    import conformance

BATCH = 3
# These need their integers in order.
SORTED = ("bucketize", "searchsorted")


def batch_of(op, tensor, dim):
    """Samples that differ, and are likely to be as valid as the tensor: scaled if inexact, and else reordered."""
    plain = tensor.detach()
    if plain.is_floating_point() or plain.is_complex():
        samples = [plain * (1 - place / 16) for place in range(BATCH)]
    else:
        samples = [plain.roll(place, -1) if plain.ndim and op.name not in SORTED else plain for place in range(BATCH)]
    return torch.stack(samples, dim).requires_grad_(tensor.requires_grad)


def choices(count):
    """For each run, which tensors are batched, and on which dimension."""
    yield {place: -(place % 2) for place in range(count)}
    if count == 1:
        yield {0: -1}
    else:
        yield from ({place: place % 2 - 1} for place in range(min(count, 5)))


def of_tensors(function, places, spec):
    """The function, of the sample's leaves and then a mapping of it over those at `places`."""

    def call(mapping, *leaves):
        def one(*tensors):
            given = dict(zip(places, tensors, strict=True))
            args, kwargs = tree_unflatten([given.get(place, own) for place, own in enumerate(leaves)], spec)
            return conformance.flatten(function(*args, **kwargs))

        return mapping(one)(*(leaves[place] for place in places))

    return call


def by_loop(function, dims):
    def looped(*tensors):
        rows = zip(*(own.unbind(dim) for own, dim in zip(tensors, dims, strict=True)), strict=True)
        return [torch.stack(column) for column in zip(*(function(*row) for row in rows), strict=True)]

    return looped


def in_place(library, name):
    return lambda input, *args, **kwargs: getattr(library.Tensor, name)(input.clone(), *args, **kwargs)


def samples_of(op, dtypes, most):
    for dtype in dtypes:
        for sample in conformance.samples_of(op, dtype, dtype in conformance.DIFFERENTIABLE, most):
            if not any(map(callable, sample.kwargs.values())):
                yield sample


def in_float64(function, case):
    def widen(value):
        if not torch.is_tensor(value) or value.dtype not in conformance.DIFFERENTIABLE:
            return value
        return value.detach().to(torch.promote_types(value.dtype, torch.float64)).requires_grad_(value.requires_grad)

    with contextlib.suppress(Exception):
        return conformance.run(torch, function, case.transform(widen), "cpu", False)


def check_case(op, functions, leaves, spec, chosen):
    """Whether PyTorch takes the case. It raises if ours does not agree."""
    dims = tuple(chosen.values())
    batched = [batch_of(op, own, chosen[place]) if place in chosen else own for place, own in enumerate(leaves)]
    case = SampleInput(batched[0], args=tuple(batched[1:]))
    theirs, ours = (of_tensors(function, list(chosen), spec) for function in functions)

    def mapped(library, function):
        return functools.partial(function, lambda one: library.vmap(one, dims, randomness="different"))

    state = torch.get_rng_state()
    try:
        expected = conformance.run(torch, mapped(torch, theirs), case, "cpu", False)
    except Exception:
        return False
    is_unspecified = conformance.matches(op.name, conformance.UNSPECIFIED_VALUES) or not torch.equal(
        state, torch.get_rng_state()
    )

    def values_of(label):
        return not is_unspecified and (op.name not in conformance.UNSPECIFIED_TIES or label != "output 1")

    looped = functools.partial(theirs, lambda one: by_loop(one, dims))
    exact = functools.cache(lambda: in_float64(looped, case))
    try:
        actual = conformance.run(rushlight, mapped(rushlight, ours), case, "cpu", False)
        conformance.compare(actual, expected, values_of, exact)
    except Exception:
        try:
            expected = conformance.run(torch, looped, case, "cpu", False)
        except Exception:
            return False  # a varied sample is not valid, and PyTorch's rule did not notice
        conformance.compare(
            conformance.run(rushlight, mapped(rushlight, ours), case, "cpu", False), expected, values_of, exact
        )
    return True


def check(op, dtypes, most=None):
    """The operator's verdict, how many cases agreed, how many there are, and the first fault."""
    try:
        forms = [(conformance.comparable(torch, op), conformance.comparable(rushlight, op))]
    except AttributeError:
        return "missing", 0, 0, ""
    if op.name in conformance.REORDERED:
        forms = [tuple(functools.partial(conformance.REORDERED[op.name], library) for library in (torch, rushlight))]
    elif op.inplace_variant and op.name not in conformance.INVARIANTS and hasattr(rushlight.Tensor, f"{op.name}_"):
        forms.append((in_place(torch, f"{op.name}_"), in_place(rushlight, f"{op.name}_")))
    faults, total = [], 0
    for sample in samples_of(op, dtypes, most):
        leaves, spec = tree_flatten(((sample.input, *sample.args), sample.kwargs))
        places = [place for place, own in enumerate(leaves) if torch.is_tensor(own) and own.layout == torch.strided]
        for number, choice in enumerate(choices(len(places)) if places else ()):
            chosen = {places[place]: dim for place, dim in choice.items()}
            for functions in forms if number < 2 else forms[:1]:
                try:
                    total += check_case(op, functions, leaves, spec, chosen)
                except KeyboardInterrupt:
                    raise
                except BaseException as error:  # a Rust panic is not an Exception
                    total += 1
                    where = f"{'in place, ' * (functions is not forms[0])}batched {chosen} {sample.summary()}"
                    verdict = "WRONG" if isinstance(error, conformance.Wrong) else "refused"
                    faults.append((verdict, f"{type(error).__name__}: {error} | {where}"))
    verdict, fault = min(faults, default=("ok" if total else "no samples", ""))
    return verdict, total - len(faults), total, fault


@contextlib.contextmanager
def counting_loops():
    """Counts, by name, the operations that run once for each sample."""
    counts, loop = collections.Counter(), looping.loop

    def counted(level, name, *args, **kwargs):
        result = loop(level, name, *args, **kwargs)
        counts[name] += 1
        return result

    looping.loop = counted
    try:
        yield counts
    finally:
        looping.loop = loop


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", help="shell patterns over names, such as 'nn.functional.conv*'")
    parser.add_argument("--dtypes", default="float32")
    parser.add_argument("--most", type=int, help="about so many samples of each operator and dtype")
    parser.add_argument("--part", default="1/1", help="every Nth operator, from the Ith on")
    parser.add_argument("--loops", action="store_true")
    args = parser.parse_args()
    faulthandler.enable()
    warnings.simplefilter("ignore")

    part, parts = map(int, args.part.split("/"))
    selected = conformance.select(args.patterns, "all")[part - 1 :: parts]
    dtypes = [getattr(torch, name) for name in args.dtypes.split(",")]
    counts, agreed = collections.Counter(), 0
    with counting_loops() as loops:
        for op in selected:
            verdict, passed, total, fault = check(op, dtypes, args.most)
            counts[verdict] += 1
            agreed += passed
            if verdict in ("WRONG", "refused"):
                print(f"{verdict:8}{op.full_name} {passed}/{total} {' '.join(fault.split())[:400]}", flush=True)
    if args.loops:
        print("looped:", ", ".join(f"{name} {count}" for name, count in sorted(loops.items())))
    return conformance.summarise(counts, agreed)


if __name__ == "__main__":
    sys.exit(main())
