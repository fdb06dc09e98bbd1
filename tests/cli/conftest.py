import pytest

from orchestrator.cli import main


@pytest.fixture
def orchestrate(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty directory. Returns its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        return exit.value.code, "".join(capsys.readouterr())

    return call
