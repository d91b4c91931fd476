"""Trace a keyword spotter for spot.c, and print the scores that Python gives."""

import argparse
from pathlib import Path

import rushlight as torch
import rushlight.nn.functional as F
from rushlight import nn

FRAMES, BANDS, KEYWORDS = 101, 40, 36  # one second of sound, as cepstral coefficients


class KeywordSpotter(nn.Module):
    """14 narrow convolutions, ever more dilated, with a residual link around each pair."""

    def __init__(self, maps: int = 19) -> None:
        super().__init__()
        dilations = [2 ** (layer // 3) for layer in range(13)]
        self.first = nn.Conv2d(1, maps, 3, padding=1, bias=False)
        self.convs = nn.ModuleList(nn.Conv2d(maps, maps, 3, padding=d, dilation=d, bias=False) for d in dilations)
        self.norms = nn.ModuleList(nn.BatchNorm2d(maps, affine=False, momentum=None) for _ in dilations)
        self.output = nn.Linear(maps, KEYWORDS)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        x = skip = F.relu(self.first(features.unsqueeze(1)))
        for layer, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            x = F.relu(conv(x))
            if layer % 2:
                x = skip = x + skip
            x = norm(x)
        return self.output(x.view(x.size(0), x.size(1), -1).mean(2))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write model.rlm and features.raw")
    parser.add_argument("--weights", type=Path, help="a trained state_dict; without one, the weights are random")
    parser.add_argument("--clips", type=int, default=1, help="how many clips of random features to write")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    model = KeywordSpotter()
    if arguments.weights:
        model.load_state_dict(torch.load(arguments.weights, map_location="cpu"))
    else:
        model(torch.randn(4, FRAMES, BANDS))  # gives the norms their statistics
    model.eval()

    arguments.folder.mkdir(parents=True, exist_ok=True)
    torch.jit.trace(model, torch.randn(1, FRAMES, BANDS)).save(arguments.folder / "model.rlm")
    features = torch.randn(arguments.clips, FRAMES, BANDS)
    features.numpy().tofile(arguments.folder / "features.raw")
    for scores in model(features).tolist():
        print(*(f"{score:.9g}" for score in scores))


if __name__ == "__main__":
    main()
