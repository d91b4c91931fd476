"""Random numbers that take several rounds of draws, each for the elements that the last one left open."""

from collections.abc import Callable

from rushlight import _C
from rushlight._C import Generator, Tensor

from ._common import require_float, require_same_dtype
from ._define import operation
from .shapes import broadcast_tensors

__all__ = ["binomial"]

# The chance that a binomial count is still open falls faster than 1 / rounds!, after 10 rounds at most for its size.
_BINOMIAL_ROUNDS = 40


def in_rounds(step: Callable[..., tuple[Tensor, ...]], rounds: int, *state: Tensor) -> Tensor:
    """Repeats `step(*state)`, which gives `(result, is_open, *next_state)` as vectors, on the elements that are open.

    It ends after `rounds` at the latest. A trace records them all, since another run may need more than its example.
    """
    result, is_open, *following = step(*state)
    if rounds == 1 or result.is_meta:
        return result
    places = is_open.nonzero().flatten()
    if _C.recorder() is None and not places.numel():
        return result
    return result.scatter(0, places, in_rounds(step, rounds - 1, *(each.gather(0, places) for each in following)))


@operation(out="exact", draws=True)
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """Samples the number of successes in `count` trials, each with probability `prob`."""
    require_float(count, ValueError)
    require_float(prob, ValueError)
    require_same_dtype(count, prob)

    def step(trials: Tensor, chance: Tensor, total: Tensor, sign: Tensor) -> tuple[Tensor, ...]:
        # The answer is `total + sign * successes`. Failures are counted instead where they are the fewer.
        turned = chance > 0.5
        total, sign = total + sign * trials * turned, _C.where(turned, -sign, sign)
        chance = _C.where(turned, 1 - chance, chance)
        # A trial succeeds if its uniform number is under the chance. The one of a given rank among them has a beta
        # distribution, and settles all on one side of it (Devroye, 1986). At the expected rank, few are left in doubt.
        rank = (trials * chance).round().clamp(min=1).minimum(trials)
        before, after = (_C.standard_gamma(shape, generator=generator) for shape in (rank, trials - rank + 1))
        point = before / (before + after)
        under = point < chance
        total, trials = total + sign * rank * under, _C.where(under, trials - rank, rank - 1)
        chance = _C.where(under, (chance - point) / (1 - point), chance / point)
        return total, trials > 0, trials, chance, total, sign

    trials, chance = broadcast_tensors(count.detach().double().floor().clamp(min=0), prob.detach().double().clamp(0, 1))
    mean = trials * chance
    finite, zeros = mean.isfinite(), _C.zeros_like(mean)
    state = _C.where(finite, trials, 0), chance, zeros, zeros + 1
    drawn = in_rounds(step, _BINOMIAL_ROUNDS, *(each.reshape(-1) for each in state))
    return _C.where(finite, drawn.view(mean.shape), mean).to(count.dtype)
