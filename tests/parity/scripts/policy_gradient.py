"""An actor and a critic learn to keep a drifting ball near the centre. Written for PyTorch."""

from collections import deque

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
import torch.optim as optim
from torch.distributions import Categorical

torch.manual_seed(543)
wind = np.random.default_rng(543)


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(2, 32)
        self.actor = nn.Linear(32, 3)
        self.critic = nn.Linear(32, 1)
        self.memory = []

    def forward(self, x):
        x = torch.tanh(self.body(x))
        return F.softmax(self.actor(x), dim=-1), self.critic(x)


policy = Policy()
optimizer = optim.RMSprop(policy.parameters(), lr=3e-3)
for _ in range(20):
    state, rewards = wind.normal(0, 0.3, 2), []
    while len(rewards) < 15 and abs(state[0]) < 2:
        probs, value = policy(torch.from_numpy(state).float().unsqueeze(0))
        choices = Categorical(probs)
        action = choices.sample()
        policy.memory.append((choices.log_prob(action), value[0], choices.entropy()))
        state = state + np.array([0.3 * state[1], 0.3 * (action.item() - 1) + wind.normal(0, 0.05)])
        rewards.append(1 - abs(state[0]))

    returns = deque([0.0])
    for reward in reversed(rewards):
        returns.appendleft(reward + 0.95 * returns[0])
    returns.pop()
    returns = torch.tensor(returns, dtype=torch.float32)
    returns = (returns - returns.mean()) / (returns.std() + np.finfo(np.float32).eps.item())

    losses = []
    for (log_prob, value, entropy), gain in zip(policy.memory, returns, strict=True):
        losses.append(
            -log_prob * (gain - value.item()) - 0.01 * entropy + F.smooth_l1_loss(value, torch.tensor([gain]))
        )
    optimizer.zero_grad()
    loss = torch.cat(losses).sum()
    loss.backward()
    optimizer.step()
    del policy.memory[:]
    print(f"loss {loss.item():.6f}")
