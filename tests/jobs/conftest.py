import pytest

from tests.jobs.support import MODEL


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with model.py in it."""
    pytest.importorskip("numba")
    (tmp_path / "model.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    return tmp_path
