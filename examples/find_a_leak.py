"""Find a leak in a training loop, and fix it."""

import rushlight as torch
from rushlight import memory, nn

model = nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
history: list[torch.Tensor | float] = []


def loss_on_new_data() -> torch.Tensor:
    inputs = torch.randn(512, 64)
    return nn.functional.mse_loss(model(inputs), inputs.mean(1, keepdim=True))


def train_step() -> None:
    optimizer.zero_grad()
    loss_on_new_data().backward()
    optimizer.step()


def leaky_epoch() -> None:
    train_step()
    history.append(loss_on_new_data())  # a validation loss, with its whole graph


def fixed_epoch() -> None:
    train_step()
    history.append(loss_on_new_data().item())


def main() -> None:
    print("1. watch() notices that memory keeps rising:", flush=True)
    watcher = memory.watch()
    for _ in range(12):
        leaky_epoch()
        watcher.step()

    print("\n2. no_leaks() shows what one epoch leaves behind, and what holds it:")
    try:
        with memory.no_leaks():
            leaky_epoch()
    except memory.LeakError as error:
        print(error)

    print("\n3. The list holds each loss, and each loss its graph. Keeping the number instead fixes that:")
    history.clear()
    before = memory.stats().live_bytes
    with memory.no_leaks():
        for _ in range(100):
            fixed_epoch()
    print(f"after 100 more epochs, live memory has grown by {memory.stats().live_bytes - before} bytes")


if __name__ == "__main__":
    main()
