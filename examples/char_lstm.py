"""Train an LSTM to predict the next character of a text, and print a sample of what it writes."""

from collections.abc import Generator

import rushlight as torch
from character_model import main
from rushlight import nn


class CharLSTM(nn.Module):
    def __init__(self, vocabulary: int, width: int = 64, hidden: int = 192) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.lstm = nn.LSTM(width, hidden, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(hidden, vocabulary))

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        output, _ = self.lstm(self.embedding(codes))
        return self.head(output)

    def predictions(self, codes: list[int]) -> Generator[torch.Tensor, int, None]:
        """The state remembers what came before, so each new character costs one step."""
        state = None
        while True:
            output, state = self.lstm(self.embedding(torch.tensor(codes)), state)
            codes = [(yield self.head(output[-1]))]


if __name__ == "__main__":
    main(__doc__, lambda vocabulary, context: CharLSTM(vocabulary), steps=500, lr=8e-3)
