import pytest


@pytest.fixture(autouse=True)
def no_learning_curve(monkeypatch):
    """Drawing one takes longer than these runs do."""
    monkeypatch.setattr("rlref.report.single.plot_run", lambda folder: None)
