import subprocess
from pathlib import Path

import pytest

from tests.cli.conftest import orchestrate

__all__ = ["orchestrate"]


class Project:
    """A git repository of a user's."""

    def __init__(self, root):
        self.root = root
        root.mkdir()
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        who = ("-c", "user.name=user", "-c", "user.email=user@example.invalid")
        return subprocess.check_output(["git", *who, *arguments], cwd=self.root, text=True).strip()

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def commit(self, subject, files):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--allow-empty-message", "--message", subject)
        return self.git("rev-parse", "HEAD")

    def contents(self):
        """Of the working tree and of git's own folder."""
        files = (at for at in self.root.rglob("*") if "__pycache__" not in at.parts)
        return {at: at.read_bytes() for at in files if at.is_file()}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return Project(Path(tmp_path, "my project").resolve())
