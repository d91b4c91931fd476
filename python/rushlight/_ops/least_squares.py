"""Solutions of systems with too many or too few equations."""

from rushlight import _C
from rushlight._C import LinAlgError, Tensor
from rushlight._support.tuples import NamedResult, named_result

from ._common import any_invalid, require_same_dtype
from ._define import operation
from ._derivatives import with_gradients
from ._matrices import epsilon, identity, require_matrices, squared_magnitudes
from ._sizes import sym_min
from .norms import matrix_norm
from .reflections import reflected
from .shapes import broadcast_shapes
from .singular_values import default_tolerance, pinv, reciprocals, significant

_DRIVERS = ("gels", "gelsy", "gelsd", "gelss")
# Up to this many elements in a matrix, a singular value decomposition costs no more than the calls that avoid it.
_SMALL = 2048


def _by_singular_values(A: Tensor, B: Tensor, rcond: float) -> tuple[Tensor, Tensor, Tensor]:
    U, sizes, Vh = _C.linalg_svd(A, full_matrices=False)
    kept = significant(sizes.detach(), A, None, rcond)
    return Vh.mH @ (reciprocals(sizes, kept).unsqueeze(-1) * (U.mH @ B)), kept.sum(-1), sizes.detach()


class _Triangulated:
    """A system whose longer side is cut to the shorter by QR. Its matrix becomes the triangle `A`."""

    def __init__(self, A: Tensor, B: Tensor) -> None:
        self.is_tall, side = A.shape[-2] >= A.shape[-1], sym_min(*A.shape[-2:])
        self.packed, self.tau = _C.geqrf(A if self.is_tall else A.mH)
        R = self.packed[..., :side, :].triu()
        self.A = R if self.is_tall else R.mH
        self.B = reflected(self.packed, self.tau, B, True)[..., :side, :] if self.is_tall else B

    def solve(self, B: Tensor) -> Tensor:
        return _C.linalg_solve_triangular(self.A, B, upper=self.is_tall)

    def may_lack_rank(self, rcond: float) -> bool:
        """Frobenius norms bound the condition number from above."""
        side = self.A.shape[-1]
        bound = matrix_norm(self.A) * matrix_norm(self.solve(identity(side, side, self.A)))
        return any_invalid(~(bound * rcond < 1))

    def restored(self, X: Tensor) -> Tensor:
        """The solution of the whole system, from that of the triangle."""
        if self.is_tall:
            return X
        rest = X.new_zeros((*X.shape[:-2], self.packed.shape[-2] - X.shape[-2], X.shape[-1]))
        return reflected(self.packed, self.tau, _C.cat([X, rest], -2), False)


def _solved(A: Tensor, B: Tensor, rcond: float, driver: str) -> tuple[Tensor, ...]:
    """The solution, the rank and the singular values. A driver that does not report one may leave it empty."""
    # A trace needs the one way that serves all shapes and values.
    if _C.recorder() is not None or (driver != "gels" and A.shape[-2] * A.shape[-1] <= _SMALL):
        return _by_singular_values(A, B, rcond)
    system = _Triangulated(A, B)
    if driver == "gels":
        if any_invalid(system.A.diagonal(0, -2, -1) == 0):
            raise LinAlgError("the driver 'gels' needs matrices of full rank: use 'gelsy' or 'gelsd'")
    elif driver != "gelsy" or system.may_lack_rank(rcond):
        X, rank, sizes = _by_singular_values(system.A, system.B, rcond)
        return system.restored(X), rank, sizes
    rank = A.new_full(A.shape[:-2], system.A.shape[-1], dtype=_C.int64)
    return system.restored(system.solve(system.B)), rank, A.real.new_empty(0)


@operation(out="exact", autocast="up", shape_from="input")
def lstsq(input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> NamedResult:
    """The minimum-norm least-squares `solution` of `input @ X = b`, with `residuals`, `rank` and `singular_values`.

    Singular values up to `rcond` times the largest count as 0, except with the driver `"gels"`, which needs full rank
    and reports no `rank`. Only `"gelsd"` and `"gelss"` report `singular_values`. `residuals` has each column's squared
    error, if all matrices are tall and of full rank and the driver is not `"gelsy"`. What is not reported is empty.
    """
    require_matrices(input)
    require_same_dtype(input, b)
    driver = ("gels" if input.is_cuda else "gelsy") if driver is None else str(driver).lower()
    if driver not in _DRIVERS:
        raise RuntimeError(f"driver must be one of {_DRIVERS}, not {driver!r}")
    if rcond != rcond:
        raise RuntimeError("rcond cannot be NaN")
    is_vector = b.ndim == input.ndim - 1
    if not (is_vector or b.ndim == input.ndim) or b.shape[-1 if is_vector else -2] != input.shape[-2]:
        raise RuntimeError(
            f"shapes {list(input.shape)} and {list(b.shape)} are not compatible as a system of equations"
        )
    sides = b.unsqueeze(-1) if is_vector else b
    broadcast_shapes(input.shape[:-2], sides.shape[:-2])
    if driver == "gels":
        rcond = 0.0
    elif rcond is None:
        rcond = default_tolerance(input)
    elif rcond < 0:  # as in LAPACK
        rcond = 0.0 if driver == "gelsy" else epsilon(input.dtype)

    def gradients(needed: tuple[bool, ...], grad: Tensor, X: Tensor, A: Tensor, B: Tensor) -> list[Tensor | None]:
        P = pinv(A, rtol=rcond)
        of_B = P.mH @ grad
        if not needed[0]:
            return [None, of_B]
        return [(B - A @ X) @ (P @ of_B).mH + (P.mH @ X) @ (grad - P @ (A @ grad)).mH - of_B @ X.mH, of_B]

    solution, rank, sizes = with_gradients(lambda A, B: _solved(A, B, rcond, driver), gradients, input, sides)
    rows, columns = input.shape[-2:]
    if driver != "gelsy" and rows > columns and (driver == "gels" or not any_invalid(rank < columns)):
        residuals = squared_magnitudes(input @ solution - sides).sum(-2)
    else:
        residuals = solution.real.reshape(-1)[:0].clone()  # empty, and in the graph as PyTorch's is
    results = (
        solution.squeeze(-1) if is_vector else solution,
        residuals,
        rank.new_empty(0) if driver == "gels" else rank,
        sizes if driver in ("gelsd", "gelss") else sizes.new_empty(0),
    )
    return named_result("linalg_lstsq", ("solution", "residuals", "rank", "singular_values"), results)
