"""Reads a git repository. Nothing here writes to its working tree, index, stash or refs."""

import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from orchestrator.results import RunError
from orchestrator.results.store import write_atomically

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
        if not (before := self._listed("--first-parent", "-2", commits[0].id)[1:]):
            raise RunError(f"the history ends at {commits[0]}, short of {first}. {_FETCH}")
        return before + commits

    def _listed(self, *arguments: str) -> list[Commit]:
        layout = ("--encoding=UTF-8", "--no-commit-header", "--format=%H %s")
        text = os.fsencode(self.git("rev-list", *layout, *arguments, "--")).decode(errors="replace")
        return [Commit(*line.split(" ", 1)) for line in text.split("\n") if line]

    def former(self, path: str, commit: str) -> str:
        """Where a file of the working tree lay in a commit, if git sees that it was renamed."""
        listing = self.git("diff-index", "-M", "--diff-filter=R", "--name-status", "-z", commit)
        words = listing.split("\0")
        renamed = {
            self.root / now: then for then, now in zip(words[1::3], words[2::3], strict=True)
        }
        return str(self.root / renamed.get(Path(path), path))

    def export(self, commit: str, folder: Path) -> None:
        """Makes `folder` hold the commit's files, once, so that what is built there stays.

        Submodules and lock files depend on the working tree too, and are seen to every time.
        """
        folder.mkdir(parents=True, exist_ok=True)
        held = folder.with_name(f".{folder.name}.commit")
        if not (held.exists() and held.read_text() == commit):
            held.unlink(missing_ok=True)
            self.git(
                *(f"--work-tree={folder}", "read-tree", "--reset", "-u", "--no-sparse-checkout"),
                *("--no-recurse-submodules", commit),
                GIT_INDEX_FILE=str(folder.with_name(f".{folder.name}.index")),
            )
            held.write_text(commit)
        lines = filter(None, self.git("ls-tree", "-rz", commit).split("\0"))
        entries = {Path(name): about.split() for about, name in (at.split("\t", 1) for at in lines)}
        for name, (_, kind, pinned) in entries.items():
            if kind == "commit" and (self.root / name / ".git").exists():
                inner = Repository(self.root / name)
                inner.export(inner.commit(pinned).id, folder / name)
            # Where git keeps no lock file, both revisions get the working tree's dependencies.
            if name.name == "Cargo.toml" and (lock := name.with_name("Cargo.lock")) not in entries:
                with suppress(FileNotFoundError):
                    write_atomically(folder / lock, (self.root / lock).read_bytes())


def stamp(config: str) -> dict[str, Any]:
    """The commit that a run starts from, and whether a tracked file differs from it."""
    try:
        repository = Repository.of(config)
        changes = repository.git("status", "--porcelain", "--untracked-files=no")
        return {"git_commit": repository.commit("HEAD").id, "git_dirty": bool(changes)}
    except RunError:
        return {"git_commit": None, "git_dirty": None}
