import os

import pytest


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    """The stored followers read the relative path chi2.json, which must not exist."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fuzz_iterations():
    return int(os.environ.get("STREAMSEL_FUZZ_ITERATIONS", "2000"))
