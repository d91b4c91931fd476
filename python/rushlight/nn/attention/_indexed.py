"""Applies a function that is written for one score, and its four indices, to many scores at once."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from rushlight import _C, _ops
from rushlight._C import Tensor
from rushlight.autograd import no_grad


def over_indices(function: Callable[..., Any], spans: list[range], device: Any, scores: Tensor | None = None) -> Tensor:
    """`function([score,] batch, head, query, key)` at every point of `spans`. Unused dimensions may have size 1.

    The indices are tensors that broadcast against each other, which serves arithmetic and `table[batch, query]`.
    """
    b, h, q, k = (_C.arange(span.start, span.stop, device=device) for span in spans)
    shape = [len(span) for span in spans]

    def call(place: tuple[int, ...], *indices: Tensor) -> Tensor:
        given = indices if scores is None else (scores[place], *indices)
        return _C.as_tensor(function(*given), device=device)

    def fitted(result: Tensor, sizes: list[int]) -> Tensor:
        pairs = zip(result.shape[::-1], sizes[::-1], strict=False)
        if result.dim() > len(sizes) or any(have not in (1, want) for have, want in pairs):
            raise IndexError(f"a result of shape {list(result.shape)} does not broadcast to {sizes}")
        return result[(None,) * (len(sizes) - result.dim())]

    def agrees(result: Tensor) -> bool:
        """Whether some points, worked out alone, give the same. A reduction over the indices would not."""
        points = (
            [] if 0 in shape or result.is_meta else [tuple(n - 1 for n in shape), (*(n // 2 for n in shape[:3]), 0)]
        )
        with no_grad():
            for point in points:
                alone = call(point, *(index[at] for index, at in zip((b, h, q, k), point, strict=True)))
                among = result.expand(shape)[point]
                if not _ops.allclose(alone.float(), among.float(), rtol=0.02, atol=1e-4, equal_nan=True):
                    return False
        return True

    try:
        result = fitted(
            call((), b.view(-1, 1, 1, 1), h.view(1, -1, 1, 1), q.view(1, 1, -1, 1), k[None, None, None]), shape
        )
        if agrees(result):
            return result
    except (IndexError, RuntimeError):
        pass  # a real mistake raises again below
    # `table[batch][query]` needs a single batch and head.
    planes = [
        fitted(call((i, j), b[i], h[j], q[:, None], k[None]), shape[2:]).expand(shape[2:])
        for i, j in itertools.product(range(shape[0]), range(shape[1]))
    ]
    if not agrees(result := _C.stack(planes).view(shape)):
        raise NotImplementedError(
            "a mask_mod or score_mod is called with tensors of many indices, so it must work element-wise: give each "
            "reduction a negative dim, and draw no random numbers"
        )
    return result
