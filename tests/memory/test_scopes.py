"""`close()` and `scope()`."""

import asyncio
import copy
import dataclasses
import threading
import weakref

import pytest

import rushlight as rl
from rushlight import memory, nn
from rushlight.utils.checkpoint import checkpoint

pytestmark = pytest.mark.usefixtures("no_collector")


def test_close_frees_now_and_later_use_says_where():
    before = memory.stats().live_bytes
    x = rl.ones(10, 10)
    x.close()
    x.close()
    assert memory.stats().live_bytes == before
    line = test_close_frees_now_and_later_use_says_where.__code__.co_firstlineno + 3
    for use in (
        lambda: x + 1,
        lambda: 1 + x,
        lambda: x.shape,
        lambda: rl.cat([x]),
        x.numpy,
        lambda: rl.ones(2)[x],
        x.norm,
    ):
        with pytest.raises(
            rl.ClosedTensorError, match=rf"float32\[10, 10\], and was closed at .*test_scopes.py:{line}$"
        ):
            use()
    parameter = nn.Parameter(rl.ones(1))
    parameter.close()
    assert all("closed" in text for text in (repr(x), str(x), f"{x}", repr(parameter)))


def test_views_arrays_and_saved_values_outlive_a_close():
    weight = rl.ones(3, requires_grad=True)
    with rl.arange(3.0) as x:
        view, array, loss = x[1:], x.numpy(), (x * weight).sum() + checkpoint(rl.mul, x, weight).sum()
    loss.backward()
    assert x.closed and view.tolist() == [1, 2] and array.tolist() == [0, 1, 2] and weight.grad.tolist() == [0, 2, 4]


NOTHING_TO_DO = """x.to("cpu"); x.to(x.dtype); x.cpu(); x.float(); x.type(x.dtype); x.type_as(x); x.contiguous(); +x
    x[...]; x.flatten(1); x.to_dense(); rl.as_tensor(x); rl.atleast_1d(x); nn.Dropout().eval()(x); x.conj(); x.ravel()
    nn.Dropout2d(0)(x[None, None]); nn.AlphaDropout().eval()(x); nn.functional.pad(x, (0, 0)); x.roll(0); x.rot90(0)
    rl.broadcast_tensors(x)[0]; x.movedim(0, 0); x.sum_to_size(2, 2); rl.einsum("ij->ij", x); x.tile(1)"""


@pytest.mark.parametrize("expression", [part.strip() for part in NOTHING_TO_DO.replace("\n", ";").split(";")])
def test_closing_a_result_never_closes_the_input(expression):
    x = rl.ones(2, 2)
    with eval(expression):
        pass
    assert x.sum() == 4


def test_a_scope_closes_what_was_made_in_it_however_it_is_held():
    older, forgotten, before = rl.ones(3), [], memory.stats().live_bytes
    with pytest.raises(KeyError), rl.scope():
        cycle = rl.ones(100)
        cycle.itself = cycle
        forgotten += [older * 2, older[1:], rl.Tensor(5), nn.Parameter(rl.ones(2)), rl.tensor([1]), *older.max(0)]
        del cycle
        raise KeyError
    assert memory.stats().live_bytes == before and all(tensor.closed for tensor in forgotten) and not older.closed
    with pytest.raises(rl.ClosedTensorError, match=r"scope opened at .*test_scopes.py:\d+.*keep"):
        forgotten[0].sum()


def test_a_scope_makes_nothing_live_longer():
    with rl.scope():
        before = memory.stats().live_bytes
        alive = weakref.ref(rl.ones(100))
        assert alive() is None
        assert memory.stats().live_bytes == before


def test_keep_hands_containers_to_the_enclosing_scope():
    @dataclasses.dataclass
    class Output:
        scores: rl.Tensor

    with rl.scope() as outer:
        with rl.scope() as inner:
            kept = inner.keep({"pair": (rl.ones(1), [rl.ones(2)]), "output": Output(rl.ones(3))})
            dropped, kept_by_outer = rl.ones(1), outer.keep(rl.ones(4))
        tensors = [kept["pair"][0], kept["pair"][1][0], kept["output"].scores]
        assert dropped.closed and not any(tensor.closed for tensor in tensors)
    assert all(tensor.closed for tensor in tensors) and not kept_by_outer.closed
    with pytest.raises(RuntimeError, match="inside"):
        inner.keep(kept)


def test_a_decorated_functions_result_is_kept_and_can_be_differentiated():
    class Masked(rl.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.masks = [x > 0]
            return x * ctx.masks[0]

        backward = staticmethod(lambda ctx, grad: grad * ctx.masks[0])

    @rl.scope()
    def loss_of(x):
        factor = rl.full((2,), 3.0)
        with rl.autograd.graph.saved_tensors_hooks(lambda tensor: (tensor.clone(),), lambda packed: packed[0]):
            squared = x * x
        return checkpoint(lambda value: value * factor * value, Masked.apply(x * 1)).sum() + squared.sum()

    x = rl.tensor([-1.0, 2.0], requires_grad=True)
    loss_of(x).backward()
    assert x.grad.tolist() == [-2, 16]
    assert rl.scope(lambda: rl.ones(1))().item() == 1
    with pytest.raises(TypeError, match="generator"):
        rl.scope(lambda: (yield))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.norm = nn.LSTM(2, 2), nn.utils.spectral_norm(nn.Linear(2, 2))
        self.register_buffer("total", rl.zeros(()))
        self.hidden, self.log = None, []

    def forward(self, x):
        y, (h, c) = self.lstm(x, self.hidden)
        self.hidden = (h.detach(), c.detach())
        self.total = self.total + 1
        self.log.append(y)
        return self.norm(y)


class Averaging(rl.optim.Adam):
    def step(self):
        super().step()
        self.averages = {"weights": [parameter.detach() * 1 for parameter in self.param_groups[0]["params"]]}


def test_lasting_state_survives_so_that_a_whole_step_fits_in_a_scope():
    def train(enclose):
        rl.manual_seed(0)
        with enclose():
            model = copy.deepcopy(Recurrent())
            optimizer = Averaging(model.parameters(), lr=rl.tensor(0.1))
            scheduler = rl.optim.lr_scheduler.StepLR(optimizer, 1)
        for _ in range(3):
            with enclose():
                optimizer.zero_grad()
                model(rl.randn(3, 1, 2)).sum().backward()
                grad = model.lstm.weight_ih_l0.grad
                optimizer.step()
                scheduler.step()
        state = [*model.state_dict().values(), *model.hidden, grad, *optimizer.averages["weights"]]
        return [tensor.tolist() for tensor in state], model.log

    (scoped, log), (plain, _) = train(rl.scope), train(rl.enable_grad)
    assert scoped == plain and all(tensor.closed for tensor in log)


def test_state_that_stops_lasting_goes_with_the_enclosing_scope():
    module = nn.Module()
    with rl.scope():
        with rl.scope():
            module.state = first = rl.ones(1)
            leaf = rl.ones(1, requires_grad=True)
            leaf.sum().backward()
            grad = leaf.grad
        assert not first.closed and leaf.closed and grad.closed
        module.state = None
    assert first.closed


def test_scopes_are_separate_for_each_thread_and_task():
    made = []

    async def make():
        made.append(rl.ones(1))

    @rl.scope()
    async def scoped():
        await asyncio.create_task(make())
        await asyncio.to_thread(lambda: made.append(rl.ones(1)))
        made.append(rl.ones(1))
        return rl.ones(1)

    with rl.scope():
        thread = threading.Thread(target=lambda: made.append(rl.ones(1)))
        thread.start()
        thread.join()
    result = asyncio.run(scoped())
    assert [tensor.closed for tensor in (*made, result)] == [False, False, False, True, False]
