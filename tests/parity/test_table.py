"""The in-place names against PyTorch's, and which function a `__torch_function__` is told of."""

import pytest

import rushlight as rl

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


@pytest.mark.parametrize("path", ["", ".Tensor", ".nn.functional", ".nn.init", ".linalg", ".special", ".sparse"])
def test_there_is_no_in_place_name_that_pytorch_lacks(path):
    ours, theirs = eval(f"rl{path}"), eval(f"torch{path}")
    assert [name for name in dir(ours) if name[0] != "_" and name[-1] == "_" and not hasattr(theirs, name)] == []


BINARY = "+ - * / // % ** & | ^ << >>".split()
COMPARISONS = "== != < <= > >=".split()
USES = [
    *(form.format(sign) for sign in BINARY + COMPARISONS for form in ("x {} y", "y {} x", "x {} 2", "2 {} x")),
    *(f"x {sign}= y" for sign in BINARY),
    *"x@y y@x -x +x ~x abs(x) x[0] x[0]=1 reversed(x) x.T x.mT x.H x.mH x.real x.shape x.float() x.type()".split(),
    *("1 in x", "x.share_memory_()", "lib.square_(x)", "lib.nn.functional.relu(x)", "lib.nn.init.constant_(x, 1)"),
]


def reported(lib, use):
    calls = []

    class Logged(lib.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
            # In PyTorch these two are one function.
            calls.append((name.replace("__rdiv__", "__rtruediv__"), [type(arg) is cls for arg in args[:2]]))
            return super().__torch_function__(func, types, args, kwargs)

    y = lib.ones(2, 2, dtype=lib.float32 if " /= " in use else lib.int64)
    exec(use, {"lib": lib, "x": y.clone().as_subclass(Logged), "y": y})
    # PyTorch passes an initialiser's arguments by name.
    return [name for name, _ in calls] if ".init." in use else calls


@pytest.mark.parametrize("use", USES)
def test_an_override_is_told_of_the_function_that_pytorch_names(use):
    assert reported(rl, use) == reported(torch, use)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_gcd_and_lcm(dtype):
    largest, pair = rl.iinfo(getattr(rl, dtype)).max, [1, 1]
    while sum(pair) <= largest:  # Fibonacci's numbers take the most steps
        pair = [pair[1], sum(pair)]
    values = [0, 1, 6, 9, largest, *pair, *([] if dtype == "uint8" else [-1, -4, -largest, -pair[0]])]
    ours, theirs = (lib.tensor(values, dtype=getattr(lib, dtype)) for lib in (rl, torch))
    traced = rl.jit.trace(rl.gcd, (ours[:1, None], ours[:2]))
    wanted = theirs[:, None].gcd(theirs).tolist()
    assert ours[:, None].gcd(ours).tolist() == traced(ours[:, None], ours).tolist() == wanted
    assert rl.lcm_(ours[:4].clone(), ours[2]).tolist() == theirs[:4].lcm(theirs[2]).tolist()
    with pytest.raises(NotImplementedError, match="lcm: expected integers"):
        ours.lcm(ours.float())


@pytest.mark.parametrize("beta", [0.0, 0.5, -3.0, 12.0, 600.0])
@pytest.mark.parametrize("periodic", [False, True])
def test_kaiser_window(beta, periodic):
    for length in (0, 1, 2, 7, 32):
        ours, theirs = (lib.kaiser_window(length, periodic, beta, dtype=lib.float64) for lib in (rl, torch))
        assert ours.tolist() == pytest.approx(theirs.tolist(), rel=1e-11, abs=0)
    with pytest.raises(RuntimeError, match="must be finite"):
        rl.kaiser_window(3, periodic, float("inf"))
