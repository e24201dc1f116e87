"""Fixtures for every test, and the rule for third-party material that is missing."""

import functools
import os

import numpy as np
import pytest

from harness.binary import Qtool
from harness.paths import Missing
from harness.trial import Trial

# The default chooses layers by the processor's costs. With one table, every machine tests the same choices.
os.environ.setdefault("QTOOL_PROCESSOR", "dot-product")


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


@pytest.fixture
def trial(qtool, tmp_path):
    """trial(model, feeds, *flags) quantizes a small model."""
    return functools.partial(Trial, qtool, tmp_path)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
