"""Train a small GPT to predict the next character of a text, and print a sample of what it writes."""

from collections.abc import Generator

import rushlight as torch
import rushlight.nn.functional as F
from character_model import main
from rushlight import nn


class Block(nn.Module):
    """Causal self-attention and then a feed-forward network, each added to its input."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.Dropout(0.1)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.query_key_value(x).chunk(3, dim=2)
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class GPT(nn.Module):
    def __init__(self, vocabulary: int, context: int, width: int = 64, heads: int = 4, depth: int = 3) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(torch.empty(context, width))
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))
        for table in (self.embedding.weight, self.positions):
            nn.init.normal_(table, std=0.1)

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.embedding(codes) + self.positions[: codes.size(1)]))

    def predictions(self, codes: list[int]) -> Generator[torch.Tensor, int, None]:
        """Each new character is predicted from as many of the last ones as there are positions."""
        while True:
            codes = codes[-len(self.positions) :]
            codes.append((yield self(torch.tensor([codes]))[0, -1]))


if __name__ == "__main__":
    main(__doc__, GPT, steps=700, lr=8e-3)
