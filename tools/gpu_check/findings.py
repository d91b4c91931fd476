"""What the stages found, and the report and the verdict that follow from it."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# What this machine cannot have. Such a skip is listed, and any other also fails the check.
EXCUSES = re.compile(
    r"needs (\w+ GPUs|the simulator|rust/cuda-sim|a real GPU)|could not import 'onnx'|^fails on the CPU"
)
MOST_DETAILS = 40

Outcome = Literal["passed", "failed", "skipped", "not run"]


class Finding(NamedTuple):
    name: str
    outcome: Outcome
    # An error's output, or the reason for a skip.
    detail: str = ""

    def is_fault(self) -> bool:
        return self.outcome != "passed" and not (self.outcome == "skipped" and EXCUSES.search(self.detail))


@dataclass
class Stage:
    name: str
    findings: list[Finding] = field(default_factory=list)
    seconds: float = 0.0
    # Markdown, such as a table of figures.
    text: str = ""

    def has_passed(self) -> bool:
        return bool(self.findings) and not any(finding.is_fault() for finding in self.findings)


def indented(text: str, most_lines: int) -> str:
    return "\n".join(f"    {line[:400]}" for line in text.strip().splitlines()[-most_lines:])


def details(stage: Stage) -> str:
    parts = [f"## {stage.name}", stage.text]
    failed = [finding for finding in stage.findings if finding.outcome == "failed"]
    parts += [f"**Failed:** `{name}`\n\n{indented(detail, 60)}" for name, _, detail in failed[:MOST_DETAILS]]
    rest = failed[MOST_DETAILS:] + [finding for finding in stage.findings if finding.outcome in ("skipped", "not run")]
    parts.append("\n".join(f"- {outcome}: `{name}` {detail.strip()[-200:]!r}" for name, outcome, detail in rest))
    return "\n\n".join(filter(None, parts))


def verdict(stages: list[Stage], left_out: list[str]) -> str:
    """Short enough to be read at the end of a command's output."""
    lines = ["## Verdict", "", "| Stage | Passed | Failed | Skipped | Not run | Seconds |", "|---" * 6 + "|"]
    notes = []
    for stage in stages:
        counts = Counter(finding.outcome for finding in stage.findings)
        figures = [counts[outcome] for outcome in ("passed", "failed", "skipped", "not run")]
        lines.append(f"| {stage.name} | {' | '.join(map(str, figures))} | {stage.seconds:.0f} |")
        if not stage.findings:
            notes.append(f"- **{stage.name} did not run.**")
        for outcome in ("failed", "not run"):
            if names := [finding.name for finding in stage.findings if finding.outcome == outcome]:
                notes.append(f"- **{stage.name}, {outcome}:** {'; '.join(names[:5])}{'; …' * (len(names) > 5)}")
        skips = Counter((own.detail, own.is_fault()) for own in stage.findings if own.outcome == "skipped")
        for (reason, is_fault), count in skips.items():
            notes.append(f"- {'**' * is_fault}{stage.name}, {count} skipped:{'**' * is_fault} {reason[:200]}")
    if left_out:
        notes.append(f"- Not asked for: {', '.join(left_out)}.")
    return "\n".join(
        [*lines, "", *notes, "", "**Passed.**" if all(map(Stage.has_passed, stages)) else "**Not passed.**"]
    )
