"""pytorch-crf: training a BiLSTM tagger on padded sentences, and Viterbi decoding."""

import json

import torch
from torch import nn
from torchcrf import CRF

torch.manual_seed(0)
words, mask = torch.randint(12, (4, 7)), torch.arange(7) < torch.tensor([[7], [5], [4], [2]])
parts = nn.ModuleList(
    [nn.Embedding(12, 8), nn.LSTM(8, 2, batch_first=True, bidirectional=True), CRF(4, batch_first=True)]
)
embed, lstm, crf = parts
optimizer, losses = torch.optim.Adam(parts.parameters(), lr=0.05), []
for _ in range(5):
    emissions = lstm(embed(words))[0]
    loss = -crf(emissions, words % 4, mask, reduction="token_mean")
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(json.dumps({"losses": losses, "tags": crf.decode(emissions, mask)}))
