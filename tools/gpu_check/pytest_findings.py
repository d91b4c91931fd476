"""A pytest plugin that writes each outcome as a line of JSON at once, so that a run that is cut short still counts."""

import faulthandler
import json
import os
from pathlib import Path

import pytest

import rushlight

PATIENCE_SECONDS = 600 if os.environ.get("RUSHLIGHT_CUDA_SIM") else 120
WORKER = os.environ.get("PYTEST_XDIST_WORKER")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--findings", type=Path, help="the file for the outcomes")
    parser.addoption("--every", type=int, default=1, help="run only each test with a multiple of this as its number")


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self.options, self.has_failed = config.option, False
        self.errors = os.dup(2)

    def note(self, name: str, outcome: str, detail: str = "") -> None:
        with self.options.findings.open("a") as file:
            print(json.dumps([name, outcome, detail[-20_000:]]), file=file)

    def note_report(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        if report.skipped and isinstance(report.longrepr, tuple):
            self.note(report.nodeid, "skipped", report.longrepr[2].removeprefix("Skipped: "))
        elif not report.passed:
            self.note(report.nodeid, report.outcome, f"{report.capstderr}\n{report.longreprtext}")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = items[:: self.options.every]
        for item in items if WORKER in (None, "gw0") else ():
            self.note(item.nodeid, "not run")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if WORKER is None:
            self.note_report(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.has_failed |= report.failed
        if WORKER is None and report.passed and report.when == "call":
            self.note(report.nodeid, "passed")
        elif WORKER is None:
            self.note_report(report)

    def pytest_runtest_setup(self) -> None:
        faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True, file=self.errors)

    def pytest_runtest_logfinish(self) -> None:
        faulthandler.cancel_dump_traceback_later()
        if WORKER is not None and self.has_failed and has_lost_its_gpu():
            os._exit(1)  # or every later test here would fail too; xdist starts another worker
        self.has_failed = False


def has_lost_its_gpu() -> bool:
    try:
        rushlight.cuda.synchronize()
    except (RuntimeError, IndexError) as error:
        return "CUDA error" in str(error)
    return False


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Recorder(config))
