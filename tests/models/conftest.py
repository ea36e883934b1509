import sys
import textwrap

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files into an empty working folder. Models may use NumPy and the library without importing them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(text, name="model.py"):
        header = "import numpy as np; from solvers import ODE, SDE, Event, Summary\n" * (name == "model.py")
        (tmp_path / name).write_text(header + textwrap.dedent(text).lstrip("\n"))

    return write
