"""Fixtures for every test, and the rule for third-party material that is missing."""

import os

import pytest

from harness.binary import Qtool
from harness.paths import Missing


@pytest.fixture(scope="session")
def qtool():
    return Qtool.build()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Outside CI, report a test as skipped when its model or data is not on the machine."""
    report = yield
    if call.excinfo and call.excinfo.errisinstance(Missing) and not os.environ.get("CI"):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1], f"{item.name}: {call.excinfo.value}")
    return report
