"""Store what this version's model files look like, for later versions to open. Run it for each release.

It only adds: a stored model is never replaced, and the list of operations gains the signatures that it lacks.
"""

import json
from pathlib import Path

import rushlight as rl
import rushlight.nn.functional as F
from rushlight import _C, nn

FIXTURES = Path(__file__).parent.parent / "tests" / "fixtures"
VERSION = ".".join(rl.__version__.split(".")[:2])
# The flags that let a step have `out` and `copy_back`.
WRITES = 1 << 2 | 1 << 3


class Sample(nn.Module):
    """Small, and with every kind of argument that a graph can hold."""

    def __init__(self):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(10, 4), nn.LSTM(4, 4, batch_first=True)
        self.conv, self.norm = nn.Conv1d(4, 4, 3, padding="same"), nn.BatchNorm1d(4)
        self.head = nn.Linear(8, 4)

    def forward(self, words):
        batch, length = words.shape
        assert length > 1
        x = self.lstm(self.embedding(words))[0]
        x = x + F.scaled_dot_product_attention(x, x, x, is_causal=True)
        y = self.norm(self.conv(x.transpose(1, 2).contiguous(memory_format=rl.contiguous_format))).relu_()
        y.masked_fill_(rl.arange(length, dtype=rl.int32) >= length - 1, float("-inf"))
        joined = rl.cat([y.amax(2), x[rl.arange(batch), None, -1, ...].view(batch, -1)], 1)
        joined[:, ::2] /= length**0.5
        return self.head(joined) * rl.tensor([1.0, 2.0, 3.0, 4.0])


def write_model(path):
    rl.manual_seed(0)
    model, words = Sample().eval(), rl.randint(10, (3, 5))
    rl.jit.trace(model, rl.randint(10, (1, 4))).save(path)
    stored = {"input": words.tolist(), "output": model(words).tolist()}
    path.with_suffix(".json").write_text(json.dumps(stored) + "\n")


def add_operations(path):
    rows = [
        {
            "name": row.name,
            "writes": row.flag_bits & WRITES,
            "parameters": {key: rest[:3] for key, *rest in row.parameters},
        }
        for row in _C.stored_operations()
    ]
    lines = path.read_text().splitlines() if path.exists() else []
    lines += [line for line in map(json.dumps, rows) if line not in lines]
    path.write_text("".join(line + "\n" for line in lines))


def main():
    if not (model := FIXTURES / f"model-{VERSION}.rlm").exists():
        write_model(model)
    add_operations(FIXTURES / f"operations-{VERSION}.jsonl")


if __name__ == "__main__":
    main()
