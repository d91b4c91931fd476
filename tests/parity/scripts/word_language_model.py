"""Word-level language models, recurrent and attending, trained on stretches of one text. Written for PyTorch."""

import io
import math
import random

import torch
import torch.nn as nn
import torch.nn.functional as F

random.seed(0)
torch.manual_seed(1111)
torch.backends.cudnn.deterministic = True

PARTS = [("the cat", "a dog", "some bird"), ("sees", "hears", "follows"), ("the fox", "a mouse"), (".", "again .")]
words = " ".join(random.choice(part) for _ in range(200) for part in PARTS).split()
vocabulary = {word: number for number, word in enumerate(sorted(set(words)))}
ids = torch.tensor([vocabulary[word] for word in words]).type(torch.int64)
columns = ids.narrow(0, 0, len(ids) // 5 * 5).view(5, -1).t().contiguous()
WIDTH, STRETCH = 16, 10


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.drop = nn.Dropout(0.0)
        self.embed = nn.Embedding(len(vocabulary), WIDTH)
        self.rnn = getattr(nn, kind)(WIDTH, WIDTH, 2)
        self.head = nn.Linear(WIDTH, len(vocabulary))
        self.head.weight = self.embed.weight
        nn.init.uniform_(self.embed.weight, -0.1, 0.1)
        self.head.bias.data.zero_()

    def forward(self, input, state):
        output, state = self.rnn(self.drop(self.embed(input)), state)
        state = state.detach() if isinstance(state, torch.Tensor) else tuple(part.detach() for part in state)
        return F.log_softmax(self.head(output).view(-1, len(vocabulary)), dim=1), state


class Attending(nn.Transformer):
    def __init__(self):
        super().__init__(d_model=WIDTH, nhead=2, dim_feedforward=32, num_encoder_layers=2, dropout=0.0)
        self.embed = nn.Embedding(len(vocabulary), WIDTH)
        self.decoder = nn.Linear(WIDTH, len(vocabulary))
        angles = torch.arange(STRETCH, dtype=torch.float).unsqueeze(1) * torch.exp(-torch.arange(0, WIDTH, 2).float())
        positions = torch.zeros(STRETCH, WIDTH)
        positions[:, 0::2], positions[:, 1::2] = torch.sin(angles), torch.cos(angles)
        self.register_buffer("positions", positions.unsqueeze(1))

    def forward(self, input, state):
        mask = torch.log(torch.tril(torch.ones(len(input), len(input))))
        output = self.encoder(self.embed(input) * math.sqrt(WIDTH) + self.positions[: input.size(0)], mask=mask)
        return F.log_softmax(self.decoder(output), dim=-1).flatten(0, 1), state


criterion = nn.NLLLoss()
for model in (Recurrent("LSTM"), Recurrent("GRU"), Attending()):
    state = None
    for start in range(0, 20 * STRETCH, STRETCH):
        model.zero_grad()
        output, state = model(columns[start : start + STRETCH], state)
        loss = criterion(output, columns[start + 1 : start + 1 + STRETCH].view(-1))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        for p in model.parameters():
            if p.grad is not None:
                p.data.add_(p.grad, alpha=-1.0)
        print(f"loss {loss:.6f}")

    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    model.load_state_dict(torch.load(file, map_location="cpu"))
    model.eval()
    text = torch.randint(len(vocabulary), (1, 1), dtype=torch.long)
    with torch.no_grad():
        for _ in range(6):
            weights = model(text, None)[0][-1].squeeze().div(0.8).exp().cpu()
            text = torch.cat([text, torch.LongTensor([[torch.multinomial(weights, 1)[0]]])], 0)
    print("sample", *(list(vocabulary)[index] for index in text.view(-1)))
