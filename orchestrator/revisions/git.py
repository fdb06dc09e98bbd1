"""Reads a git repository. Nothing here writes to its working tree, index, stash or refs."""

import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from orchestrator.results import RunError

_OF_THE_CALLER = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
"""Set for a git hook, and they would take every command to that hook's repository."""
_QUIETLY = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "core.splitIndex=false")
_FETCH = "In a shallow clone, as CI makes, fetch the history first: `git fetch --unshallow`."


class Commit(NamedTuple):
    id: str
    subject: str

    def __str__(self) -> str:
        return f"{self.id[:9]} {self.subject}"


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def of(cls, config: str) -> Self:
        """The one that a config lies in. Otherwise, and for a shipped suite, the one we are in."""
        if Path(config).expanduser().is_file():
            folder = Path(config).expanduser().resolve().parent
            with suppress(RunError):
                return cls(Path(cls(folder).git("rev-parse", "--show-toplevel")))
        advice = "Run this in the git repository that holds your kernels."
        return cls(Path(cls(Path.cwd()).git("rev-parse", "--show-toplevel", advice=advice)))

    def git(self, *arguments: str, advice: str = "", **variables: str) -> str:
        inherited = {k: v for k, v in os.environ.items() if k not in _OF_THE_CALLER}
        settings = (word for each in _QUIETLY for word in ("-c", each))
        try:
            ran = subprocess.run(
                ["git", "--no-optional-locks", *settings, *arguments],
                cwd=self.root,
                env=inherited | variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=False,
            )
        except OSError as error:
            raise RunError(f"cannot run git: {error.strerror}. Install it.") from error
        if ran.returncode:
            raise RunError(f"{ran.stderr.decode(errors='replace')}{advice}".strip())
        return os.fsdecode(ran.stdout).removesuffix("\n")

    def commit(self, name: str) -> Commit:
        advice = f"{self.root} has no commit {name!r}. {_FETCH}"
        lookup = ("rev-parse", "--verify", "--quiet", "--end-of-options")
        found = self.git(*lookup, name, advice=advice)
        return self._listed("-1", self.git(*lookup, f"{found}^{{commit}}", advice=advice))[0]

    def between(self, span: str) -> list[Commit]:
        """The commits of `A..B` along first parents, oldest first, after the one before them."""
        first, dots, last = span.partition("..")
        if not (first and dots) or last.startswith("."):
            raise RunError(f"{span!r} is not a range. Write A..B, as in v1.0..main or HEAD~30..")
        ends = (self.commit(name or "HEAD").id for name in (first, last))
        if not (commits := self._listed("--first-parent", "--reverse", "..".join(ends))):
            raise RunError(f"{span} holds no commit. Put the older one first.")
        return self._listed("--first-parent", "-2", commits[0].id)[1:] + commits

    def _listed(self, *arguments: str) -> list[Commit]:
        layout = ("--encoding=UTF-8", "--no-commit-header", "--format=%H %s")
        text = os.fsencode(self.git("rev-list", *layout, *arguments, "--")).decode(errors="replace")
        return [Commit(*line.split(" ", 1)) for line in text.split("\n") if line]

    def export(self, commit: str, folder: Path) -> None:
        """Makes `folder` hold the commit's files. Those that are right already keep their times."""
        folder.mkdir(parents=True, exist_ok=True)
        self.git(
            *(f"--work-tree={folder}", "read-tree", "--reset", "-u", "--no-sparse-checkout"),
            *("--no-recurse-submodules", commit),
            GIT_INDEX_FILE=str(folder.with_name(f".{folder.name}.index")),
        )
        for entry in filter(None, self.git("ls-tree", "-rz", commit).split("\0")):
            description, _, name = entry.partition("\t")
            _, kind, pinned = description.split()
            here, there = self.root / name, folder / name
            if kind == "commit" and (here / ".git").exists():
                Repository(here).export(pinned, there)
            # Where git keeps no lock file, both revisions get the working tree's dependencies.
            if here.name == "Cargo.toml" and (lock := here.with_name("Cargo.lock")).is_file():
                with suppress(FileExistsError), there.with_name(lock.name).open("xb") as copy:
                    copy.write(lock.read_bytes())


def stamp(config: str) -> dict[str, Any]:
    """The commit that a run starts from, and whether a tracked file differs from it."""
    try:
        repository = Repository.of(config)
        changes = repository.git("status", "--porcelain", "--untracked-files=no")
        return {"git_commit": repository.commit("HEAD").id, "git_dirty": bool(changes)}
    except RunError:
        return {"git_commit": None, "git_dirty": None}
