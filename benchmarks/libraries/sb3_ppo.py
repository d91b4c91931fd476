"""PPO on CartPole with stable-baselines3: learn, save, load."""

import json
import sys
import tempfile
import time

import numpy as np
import torch
from stable_baselines3 import PPO

agent = PPO("MlpPolicy", "CartPole-v1", n_steps=512, seed=0, device="cpu")
first = agent.policy.action_net.weight[0, :3].tolist()
start = time.perf_counter()
agent.learn(2048)
print(f"seconds {time.perf_counter() - start:.3f}", file=sys.stderr)
with tempfile.TemporaryDirectory() as folder:
    agent.save(f"{folder}/agent")
    loaded = PPO.load(f"{folder}/agent", device="cpu")
state = torch.as_tensor(np.array([[0.0, 0.1, 0.05, -0.2]], np.float32))
print(
    json.dumps(
        {
            "initial": first,
            "episodes": [int(e["l"]) for e in agent.ep_info_buffer][-10:],
            "value": loaded.policy.predict_values(state).item(),
            "probs": loaded.policy.get_distribution(state).distribution.probs[0].tolist(),
        }
    )
)
