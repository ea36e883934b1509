import pytest

from problems import load_sbml


@pytest.fixture
def load(tmp_path):
    """Loads a file of these parts, or of this text."""
    from tests.sbml.support import document

    def load(*parts, tspan=(0, 10), params=None, max_pending=8, **options):
        path = tmp_path / "model.xml"
        path.write_text(parts[0] if isinstance(parts[0], str) else document(*parts, **options))
        return load_sbml(path, tspan, params, max_pending=max_pending)

    return load
