"""Times function transforms in rushlight and in PyTorch, in turns, and prints the best time of each.

python benchmarks/transforms.py [PATTERN ...] [--seconds 1]
"""

import argparse
import fnmatch
import itertools
import time

import torch

import rushlight


def per_sample_gradients(lib, model, inputs):
    weights = {name: own.detach() for name, own in model.named_parameters()}
    labels = lib.randint(10, (len(inputs),))

    def loss(weights, input, label):
        scores = lib.func.functional_call(model, weights, (input.unsqueeze(0),))
        return lib.nn.functional.cross_entropy(scores, label.unsqueeze(0))

    gradients = lib.vmap(lib.func.grad(loss), in_dims=(None, 0, 0))
    return lambda: gradients(weights, inputs, labels)


def small_cnn(lib):
    nn = lib.nn
    features = nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*features, nn.Flatten(), nn.Linear(800, 64), nn.ReLU(), nn.Linear(64, 10))
    return per_sample_gradients(lib, model, lib.randn(64, 1, 28, 28))


def wider_cnn(lib):
    nn = lib.nn
    first = nn.Conv2d(3, 32, 3, padding=1), nn.GroupNorm(4, 32), nn.ReLU(), nn.AvgPool2d(2)
    second = nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.AvgPool2d(2), nn.Conv2d(64, 64, 3, padding=1), nn.ReLU()
    model = nn.Sequential(*first, *second, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))
    return per_sample_gradients(lib, model, lib.randn(32, 3, 32, 32))


def perceptron(lib, *widths):
    layers = [own for pair in itertools.pairwise(widths) for own in (lib.nn.Linear(*pair), lib.nn.Tanh())]
    return lib.nn.Sequential(*layers[:-1])


def mlp(lib):
    return per_sample_gradients(lib, perceptron(lib, 256, 256, 256, 10), lib.randn(64, 256))


def jacobian(lib):
    model, point = perceptron(lib, 128, 256, 256, 128), lib.randn(128)
    return lib.no_grad()(lambda: lib.func.jacrev(model)(point))


def hessians(lib):
    model, points = perceptron(lib, 8, 64, 64, 1), lib.randn(128, 8)
    return lib.no_grad()(lambda: lib.vmap(lib.func.jacrev(lib.func.jacrev(model)))(points))


def ensemble(lib):
    models, inputs = [perceptron(lib, 128, 128, 128, 10) for _ in range(16)], lib.randn(64, 128)
    state = lib.func.stack_module_state(models)
    return lib.no_grad()(lambda: lib.vmap(lambda own: lib.func.functional_call(models[0], own, (inputs,)))(state))


def tiny_operations(lib):
    vectors = lib.randn(8, 4)
    return lambda: lib.vmap(lambda x: ((x * 2 + 1).sin() * x[0]).sum())(vectors)


CASES = {
    "vmap(grad), small CNN": small_cnn,
    "vmap(grad), wider CNN": wider_cnn,
    "vmap(grad), MLP": mlp,
    "jacrev, MLP": jacobian,
    "vmap(jacrev(jacrev)), MLP": hessians,
    "vmap, ensemble": ensemble,
    "vmap, six tiny operations": tiny_operations,
}


def seconds(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--seconds", type=float, default=1.0, help="for each case")
    args = parser.parse_args()
    torch.set_num_threads(rushlight.get_num_threads())
    print(f"{'threads: ' + str(torch.get_num_threads()):28}{'rushlight':>12}{'PyTorch':>12}{'speed':>8}")
    for name, case in CASES.items():
        if any(fnmatch.fnmatch(name, pattern) for pattern in args.patterns):
            runs, times = (case(rushlight), case(torch)), []
            while len(times) < 5 or sum(map(sum, times[1:])) < args.seconds:
                times.append([seconds(run) for run in runs])
            ours, theirs = map(min, zip(*times, strict=True))
            print(f"{name:28}{ours * 1e3:9.3f} ms{theirs * 1e3:9.3f} ms{theirs / ours:7.2f}x", flush=True)


if __name__ == "__main__":
    main()
