"""Every scheduler against PyTorch, unbroken and resumed."""

import inspect
import pickle
import warnings

import pytest

import rushlight as rl
from tests.parity.optim_helpers import assert_agree, assert_both_raise, assert_same, convert, torch


class Decay:
    def __init__(self, rate):
        self.rate = rate

    def __call__(self, step):
        return self.rate**step


def harmonic(step):
    return 1 / (1 + step)


def cyclic(**options):
    return lambda s, o, **more: s.CyclicLR(o, [0.01, 0.02], 0.5, 3, **options, **more)


def one_cycle(**options):
    return lambda s, o, **more: s.OneCycleLR(o, [0.5, 0.3], **options, **more)


SINGLE = {
    "lambda": lambda s, o, **more: s.LambdaLR(o, [harmonic, Decay(0.9)], **more),
    "multiplicative": lambda s, o, **more: s.MultiplicativeLR(o, Decay(0.98), **more),
    "step": lambda s, o, **more: s.StepLR(o, 3, 0.5, **more),
    "multistep": lambda s, o, **more: s.MultiStepLR(o, [9, 0, 4, 4], 0.5, **more),
    "constant": lambda s, o, **more: s.ConstantLR(o, 0.25, 9, **more),
    "linear": lambda s, o, **more: s.LinearLR(o, 0.2, 0.9, 10, **more),
    "linear to 0": lambda s, o, **more: s.LinearLR(o, 1.0, 0.0, 10, **more),
    "exponential": lambda s, o, **more: s.ExponentialLR(o, 0.8, **more),
    "polynomial": lambda s, o, **more: s.PolynomialLR(o, 11, 2.0, **more),
    "cosine": lambda s, o, **more: s.CosineAnnealingLR(o, 4, 0.01, **more),
    "cosine of 1": lambda s, o, **more: s.CosineAnnealingLR(o, 1, **more),
    "restarts": lambda s, o, **more: s.CosineAnnealingWarmRestarts(o, 7, eta_min=0.01, **more),
    "longer restarts": lambda s, o, **more: s.CosineAnnealingWarmRestarts(o, 3, 2, **more),
    "triangular": cyclic(step_size_down=2, base_momentum=[0.5, 0.6]),
    "triangular2": cyclic(mode="triangular2", cycle_momentum=False),
    "exp_range": cyclic(mode="exp_range", gamma=0.9),
    "own scale": cyclic(scale_fn=Decay(0.7)),
    "own scale by step": cyclic(scale_fn=harmonic, scale_mode="iterations"),
    "one cycle": one_cycle(total_steps=16),
    "three phases": one_cycle(epochs=4, steps_per_epoch=4, three_phase=True, anneal_strategy="linear", div_factor=10),
    "one cycle, rate only": one_cycle(total_steps=20, pct_start=0.5, cycle_momentum=False, final_div_factor=10),
}
COMBINED = {
    "chained": lambda s, o: s.ChainedScheduler([s.LinearLR(o), s.StepLR(o, 4), s.CosineAnnealingLR(o, 20)]),
    "warm-up": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1), s.CosineAnnealingLR(o, 9), s.ConstantLR(o)], [4, 10]
    ),
    "then restarts": lambda s, o: s.SequentialLR(o, [s.ConstantLR(o), s.CosineAnnealingWarmRestarts(o, 3)], [3]),
    "chained sequence": lambda s, o: s.ChainedScheduler(
        [s.SequentialLR(o, [s.ConstantLR(o), s.LambdaLR(o, harmonic)], [5]), s.ExponentialLR(o, 0.9)]
    ),
}
PLATEAU = {
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, patience=1, factor=0.5, cooldown=2, min_lr=[0.03, 0]),
    "plateau, max": lambda s, o: s.ReduceLROnPlateau(o, "max", patience=0, threshold=0.3, eps=1e-3),
    "plateau, abs": lambda s, o: s.ReduceLROnPlateau(o, patience=1, threshold=0.6, threshold_mode="abs"),
    "plateau, max abs": lambda s, o: s.ReduceLROnPlateau(o, "max", 0.5, 1, 0.6, "abs"),
}
ALL = SINGLE | COMBINED | PLATEAU
METRICS = [5, 4, 4.5, 3.9, 4, 6, 6.5, float("nan"), 3, 3, 9, 3, 2.9, 3, 3, 3]


def optimizer_of(library, kind="SGD", rate=0.1):
    first, second = (library.ones(1, requires_grad=True) for _ in range(2))
    return getattr(library.optim, kind)([{"params": first}, {"params": second, "lr": 0.4}], lr=rate)


def follow(scheduler, steps):
    log = []
    for step in steps:
        scheduler.optimizer.step()
        scheduler.step(*[METRICS[step]] * hasattr(scheduler, "patience"))
        log.append(convert([scheduler.get_last_lr(), scheduler.optimizer.state_dict()["param_groups"]], rl))
    return log


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("name", ALL)
def test_a_schedule_equals_pytorchs_however_it_is_resumed(name, kind):
    def start(library):
        return ALL[name](library.optim.lr_scheduler, optimizer_of(library, kind))

    def unbroken(library):
        scheduler = start(library)
        return scheduler.get_last_lr(), follow(scheduler, range(16)), scheduler.state_dict()

    expected = unbroken(torch)
    assert_same(unbroken(rl), expected, rtol=1e-12, atol=1e-15)
    for first, second in ((rl, rl), (rl, torch), (torch, rl)):
        before, after = start(first), start(second)
        follow(before, range(7))
        after.optimizer.load_state_dict(before.optimizer.state_dict())
        after.load_state_dict(pickle.loads(pickle.dumps(before.state_dict())))
        assert_same(follow(after, range(7, 16)), expected[1][7:], rtol=1e-12, atol=1e-15)
    before = start(rl)
    follow(before, range(7))
    assert_same(follow(pickle.loads(pickle.dumps(before)), range(7, 16)), expected[1][7:], rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("last_epoch", [2, 3, 4])
@pytest.mark.parametrize("name", SINGLE)
def test_resuming_by_last_epoch(name, last_epoch):
    def run(library):
        optimizer = optimizer_of(library)
        follow(SINGLE[name](library.optim.lr_scheduler, optimizer), range(last_epoch + 1))
        scheduler = SINGLE[name](library.optim.lr_scheduler, optimizer, last_epoch=last_epoch)
        return scheduler.get_last_lr(), follow(scheduler, range(8))

    assert_agree(run, rtol=1e-12, atol=1e-15)


def test_restarts_resumed_periods_later_keep_their_place():
    optimizer, make = optimizer_of(rl), SINGLE["longer restarts"]
    unbroken = follow(make(rl.optim.lr_scheduler, optimizer), range(16))
    assert follow(make(rl.optim.lr_scheduler, optimizer, last_epoch=10), range(5)) == unbroken[11:]


@pytest.mark.filterwarnings("ignore:.*epoch")
@pytest.mark.parametrize("name", SINGLE)
def test_jumping_to_an_epoch(name):
    def run(library):
        scheduler, log = SINGLE[name](library.optim.lr_scheduler, optimizer_of(library)), []
        for epoch in (4, 1, 9, 13, 0, *[2.5, 10.25] * ("restarts" in name)):
            scheduler.optimizer.step()
            scheduler.step(epoch)
            log.append((scheduler.get_last_lr(), scheduler.last_epoch))
        return log, follow(scheduler, range(3))

    assert_agree(run, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("name", ALL)
def test_a_tensor_rate_is_changed_in_place(name):
    def run(library):
        rate = library.tensor(0.1, dtype=library.float64)
        scheduler = ALL[name](library.optim.lr_scheduler, optimizer_of(library, rate=rate))
        log = follow(scheduler, range(10))
        assert scheduler.optimizer.param_groups[0]["lr"] is rate
        return [rates for rates, _ in log]

    assert_agree(run)


def test_combined_schedules_nest_in_a_sequence():
    s, optimizer = rl.optim.lr_scheduler, optimizer_of(rl, rate=1.0)
    chain = s.ChainedScheduler([s.ExponentialLR(optimizer, 0.5), s.ConstantLR(optimizer, 0.1, 2)])
    inner = s.SequentialLR(optimizer, [s.ConstantLR(optimizer, 0.3), chain], [2])
    outer = s.SequentialLR(optimizer, [s.ConstantLR(optimizer, 0.7), inner], [2])
    assert [rates[0] for rates, _ in follow(outer, range(6))] == pytest.approx([0.7, 0.3, 0.3, 0.1, 0.05, 0.25])


def test_a_users_scheduler_and_the_warning_about_order():
    def run(library):
        class InverseRoot(library.optim.lr_scheduler._LRScheduler):
            def get_lr(self):
                return [base / self._step_count**0.5 + self.last_epoch for base in self.base_lrs]

        scheduler = InverseRoot(optimizer_of(library))
        with pytest.warns(UserWarning, match="before"):
            scheduler.step()
        with warnings.catch_warnings(action="error"):
            return follow(scheduler, range(3)), follow(InverseRoot(optimizer_of(library)), range(3))

    assert_agree(run)


@pytest.mark.parametrize("name", torch.optim.lr_scheduler.__all__)
def test_arguments_and_defaults(name):
    def signature(library):
        parameters = inspect.signature(getattr(library.optim.lr_scheduler, name)).parameters.values()
        return [(each.name, each.default) for each in parameters]

    assert_agree(signature)


MISTAKES = {
    "no optimizer": lambda s, o: s.StepLR([], 1),
    "resumed from nothing": lambda s, o: s.StepLR(o, 1, last_epoch=3),
    "too few functions": lambda s, o: s.LambdaLR(o, [harmonic]),
    "start factor 0": lambda s, o: s.LinearLR(o, 0),
    "constant above 1": lambda s, o: s.ConstantLR(o, 2),
    "fractional period": lambda s, o: s.CosineAnnealingWarmRestarts(o, 2.5),
    "negative epoch": lambda s, o: s.CosineAnnealingWarmRestarts(o, 2).step(-1),
    "unknown mode": lambda s, o: s.CyclicLR(o, 0.1, 0.2, mode="square"),
    "no length": lambda s, o: s.OneCycleLR(o, 0.1),
    "past the end": lambda s, o: follow(s.OneCycleLR(o, 0.1, 5), range(6)),
    "growing plateau": lambda s, o: s.ReduceLROnPlateau(o, factor=1.0),
    "milestones": lambda s, o: s.SequentialLR(o, [s.StepLR(o, 1)], [1]),
    "nothing to chain": lambda s, o: s.ChainedScheduler([]),
    "chained plateau": lambda s, o: s.ChainedScheduler([s.ReduceLROnPlateau(o)]),
    "two optimizers": lambda s, o: s.ChainedScheduler([s.StepLR(o, 1)], pickle.loads(pickle.dumps(o))),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistakes_raise_pytorchs_exception(mistake):
    assert_both_raise(lambda library: MISTAKES[mistake](library.optim.lr_scheduler, optimizer_of(library)))
