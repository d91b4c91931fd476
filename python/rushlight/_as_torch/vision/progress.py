"""The progress bar that torchvision's downloads import from `torch.utils.model_zoo`."""

from typing import Any

from rushlight._support.progress import Progress


class tqdm(Progress):
    """As much of tqdm's bar as PyTorch offers where that package is missing."""

    def __init__(self, total: int | None = None, unit: str = "done", disable: bool = False, **looks: Any) -> None:
        super().__init__("Progress", total, unit)
        self._is_disabled = disable

    def _show(self, end: str) -> None:
        if not self._is_disabled:
            super()._show(end)

    def update(self, n: int = 1) -> None:
        self.advance(n)

    def close(self) -> None:
        self._show("\n")
