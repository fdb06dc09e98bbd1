from textwrap import dedent

import pytest

from orchestrator.config import ConfigError, Overrides, load_suite


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads a config's text as suite.yaml, from a folder that is also the working directory."""
    monkeypatch.chdir(tmp_path)

    def load(text, **options):
        content = text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode()
        (tmp_path / "suite.yaml").write_bytes(content)
        return load_suite("suite.yaml", Overrides(**options))

    return load


@pytest.fixture
def problems(load):
    """The lines of the error that a config's text gives."""

    def problems(text, **options):
        with pytest.raises(ConfigError) as error:
            load(text, **options)
        return str(error.value).splitlines()

    return problems


@pytest.fixture
def case(load):
    """The arguments of a config's one case, given as the inside of a flow mapping."""
    return lambda keys: load(f"cases: [{{name: a, {keys}}}]").cases[0].arguments


@pytest.fixture
def case_problem(problems):
    """The one problem of such a case, from its location on."""

    def case_problem(keys):
        (line,) = problems(f"cases: [{{name: a, {keys}}}]")
        return line.removeprefix("suite.yaml:1: cases[0].")

    return case_problem
