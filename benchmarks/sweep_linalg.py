"""The sweep's matrix factorisations, with no gradients."""

from sweep_cases import CASES
from workloads import floats

# Vectors have no fixed sign, and the sweep compares only sizes.
FUNCTIONS = {
    "solve": lambda linalg, general, definite, sides: [linalg.solve(general, sides)],
    "inv": lambda linalg, general, definite, sides: [linalg.inv(general)],
    "cholesky": lambda linalg, general, definite, sides: [linalg.cholesky(definite)],
    "qr": lambda linalg, general, definite, sides: linalg.qr(general),
    "eigh": lambda linalg, general, definite, sides: linalg.eigh(definite),
    "svd": lambda linalg, general, definite, sides: linalg.svd(general),
    "slogdet": lambda linalg, general, definite, sides: linalg.slogdet(general),
    "svdvals": lambda linalg, general, definite, sides: [linalg.svdvals(general)],
}


def factorisation(name, function, batch, side):
    def build(torch):
        noise = floats(torch, *batch, side, side) / side**0.5
        # Well enough conditioned for the results to agree, while rows are still exchanged.
        general = noise + 3 * torch.eye(side).flip(0)
        operands = general, general @ general.mT, floats(torch, *batch, side, min(side, 16))
        return lambda: function(torch.linalg, *operands)

    CASES[f"linalg/{name}"] = build


for name, function in FUNCTIONS.items():
    factorisation(f"{name} 4096 of 4", function, (4096,), 4)
    factorisation(f"{name} 64", function, (), 64)
    factorisation(f"{name} 1000", function, (), 1000)
