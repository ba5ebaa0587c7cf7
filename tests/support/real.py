"""What tests of real servers and models do when one is not installed."""

import os

import pytest


def missing(what):
    """Skip the test, or fail it in CI, where every real component must be there."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"missing: {what}")
