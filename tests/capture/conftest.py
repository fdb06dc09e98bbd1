from pathlib import Path

import pytest
import yaml

import orchestrator
from tests.cli.conftest import orchestrate  # noqa: F401


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cases(monkeypatch):
    """Reads the config's cases, by name. No tail is cut, so that real times decide nothing."""
    monkeypatch.setattr("orchestrator.capturing.choosing.FEWEST", 99)

    def read(name="model.yaml"):
        written = yaml.safe_load(Path(name).read_text("utf-8"))["cases"]
        return {case.pop("name"): case for case in written}

    return read


@pytest.fixture
def captured(cases):
    def capture(fn, *args, **kwargs):
        orchestrator.capture(fn, *args, **kwargs)
        return cases()

    return capture
