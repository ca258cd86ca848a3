import pytest


@pytest.fixture
def displayed_outputs(monkeypatch):
    """Capture the outputs that a notebook would display, each a dict from MIME type to content."""
    outputs = []
    for module in ("interactive", "static", "markdown"):
        monkeypatch.setattr(f"mlemap.figures.{module}.display", lambda data, **_: outputs.append(data))
    return outputs
