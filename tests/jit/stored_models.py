"""The network behind the optimised and quantised fixtures. Run it to store those of a new version."""

import json
from pathlib import Path

import rushlight as rl
from rushlight import nn

FIXTURES = Path(__file__).parents[1] / "fixtures"


class Network(nn.Module):
    """It gives every fused step, and has a buffer that is stored blank."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
        self.block, self.last = nn.Conv2d(8, 8, 3, padding=1, groups=2), nn.Conv2d(8, 10, 1)
        self.first, self.second = nn.Linear(40, 18), nn.Linear(40, 18, bias=False)
        self.register_buffer("seen", rl.zeros(4096))

    def forward(self, x):
        self.seen += 1
        x = self.stem(x)
        x = self.last((x + self.block(x)).clamp(0, 6)).flatten(1)
        return nn.functional.gelu(self.first(x)) * self.seen[0] + self.second(x)


def example():
    return (rl.arange(2 * 3 * 6 * 6) * 0.7).sin().reshape(2, 3, 6, 6)


def at_precision(precision):
    model = Network().eval()
    return model if precision == "float32" else rl.quantize(model, precision, [example()])


if __name__ == "__main__":
    version = ".".join(rl.__version__.split(".")[:2])
    rl.set_grad_enabled(False)
    for precision in ("float32", "int8", "int4"):
        stem = FIXTURES / f"optimized-{precision}-{version}"
        if not Path(f"{stem}.json").exists():
            rl.manual_seed(0)
            model = at_precision(precision)
            model.seen.zero_()
            rl.jit.optimize_for_inference(rl.jit.trace(model, example())).save(f"{stem}.rlm")
            if precision != "float32":
                rl.save({key: own for key, own in model.state_dict().items() if key != "seen"}, f"{stem}.pt")
            Path(f"{stem}.json").write_text(json.dumps(model(example()).tolist()) + "\n")
