"""What is taken from a revision. Nothing here starts a worker."""

import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.config import load_suite
from orchestrator.results import RunError
from orchestrator.revisions import copies
from orchestrator.revisions.copies import Absent, as_of, stand_ins
from orchestrator.revisions.git import Repository, stamp
from orchestrator.revisions.sources import gated
from orchestrator.running.identity import case_key, measured_key
from runners.worker.identity import code_files

CASE = "cases: [{name: a, op: mul, lhs: [8], rhs: [8]}]\n"
REGION = "cases: [{name: r, op: region, fn: 'model.py:f', args: [[8]]}, {op: mul, lhs: [8], rhs: [8], name: a}]"  # noqa: E501


def suite_with(backend):
    return {"suite.yaml": f"backends: [torch, {{name: mine, {backend}}}]\n{CASE}"}


def old(project, revision="HEAD", afresh=False):
    suite = load_suite(project.root / "suite.yaml")
    repository = Repository.of(suite.source)
    (part,), _ = gated(suite, repository)
    return as_of(part, repository, repository.commit(revision), afresh)


def test_a_library_is_built_in_a_copy_by_the_command_of_its_time(project):
    files = {"source": "old", ".gitattributes": "source export-ignore"}
    project.commit("one", files | suite_with("use: lib.so, build: cat source ../shared > lib.so"))
    (project.root.parent / "shared").write_text(" and shared")
    project.write({"source": "stashed"})
    project.git("stash")
    project.write({"source": "staged"} | suite_with("use: other.so, build: 'false'"))
    project.git("add", "source")
    before = project.contents()
    assert Path(old(project).backends[0].use).read_text() == "old and shared"
    assert project.contents() == before


def test_a_library_is_built_once_even_if_one_was_committed(project):
    build = "use: lib.so, build: test -e lib.so || echo made > lib.so; echo again >> lib.so"
    project.commit("one", {"lib.so": "stale"} | suite_with(build))
    for _ in range(2):
        assert Path(old(project).backends[0].use).read_text() == "made\nagain\n"


def test_crates_submodules_and_the_lock_file_are_those_of_the_revision(project, monkeypatch):
    monkeypatch.setattr(copies, "built_backend", lambda backend: backend)
    inner = type(project)(project.root / "inner")
    inner.commit("one", {"lib.rs": "old"})
    project.commit("one", {"Cargo.toml": "", ".gitignore": "Cargo.lock", "Cargo.lock": "pinned"})
    inner.commit("two", {"lib.rs": "new"})
    project.write({"bench.rs": ""} | suite_with("use: bench.rs, dependencies: {own: {path: .}}"))
    (backend,) = old(project).backends
    crate = Path(backend.dependencies["own"]["path"])
    assert (crate / "inner/lib.rs").read_text() == "old"
    assert (crate / "Cargo.lock").read_text() == "pinned"
    assert backend.use == str(project.root / "bench.rs") and Path(backend.folder) == crate


def test_a_backend_that_is_new_has_no_old_side(project):
    project.commit("", {"helper.py": ""})
    project.write({"mine.py": "import torch"} | suite_with("use: mine.py"))
    with pytest.raises(Absent, match=r"no mine\.py"):
        old(project)
    project.write({"mine.py": "from helper import mul"})
    assert old(project).backends[0].use == str(project.root / "mine.py")
    assert stand_ins(old(project), Repository(project.root)) == ["mine.py"]


def test_links_lead_where_they_did_in_the_revision(project, monkeypatch):
    monkeypatch.setattr(copies, "built_backend", lambda backend: backend)
    project.write({"one/lib.rs": "one", "two/lib.rs": "two"})
    (link := project.root / "current").symlink_to("one")
    project.commit("one", suite_with("use: current/lib.rs, dependencies: {own: {path: current}}"))
    link.unlink()
    link.symlink_to("two")
    (backend,) = old(project).backends
    assert Path(backend.use).read_text() == "one"
    assert Path(backend.dependencies["own"]["path"]).name == "one"


def test_renamed_files_are_followed(project):
    text = "import helper\n" + "# a line that stays\n" * 9
    suite = f"backends: [{{name: mine, use: mine.py, env: {{AGE: old}}}}]\n{REGION}"
    files = {"mine.py": text, "model.py": "# a region\n" * 9, "helper.py": "", "suite.yaml": suite}
    project.commit("one", {f"bench/{name}": each for name, each in files.items()})
    project.git("mv", *(f"bench/{name}" for name in files), ".")
    project.write({"mine.py": f"{text}# new", "suite.yaml": suite.replace("old", "new")})
    before, then = project.contents(), old(project)
    assert Path(then.backends[0].use).read_text() == text and then.backends[0].env["AGE"] == "old"
    assert Path(then.cases[0].arguments["fn"].removesuffix(":f")).read_text() == files["model.py"]
    assert not stand_ins(then, Repository(project.root)) and project.contents() == before


def test_a_kept_copy_follows_what_the_commit_does_not_decide(project):
    inner = type(project)(project.root / "inner")
    inner.commit("one", {"part": "inner "})
    build = "use: lib.so, build: cat inner/part Cargo.lock ../shared > lib.so; true"
    project.commit("one", {"Cargo.toml": "", ".gitignore": "*.lock"} | suite_with(build))
    project.write({"Cargo.lock": "first "})
    away = (inner.root / ".git").rename(project.root.with_name("away"))
    assert Path(old(project).backends[0].use).read_text() == "first "
    away.rename(inner.root / ".git")
    project.write({"Cargo.lock": "second ", "../shared": "shared"})
    assert Path(old(project, afresh=True).backends[0].use).read_text() == "inner second shared"


def test_a_range_that_a_shallow_clone_cuts_short_is_refused(project):
    first, _, last = (project.commit(subject, {}) for subject in ("one", "two", "three"))
    (project.root / ".git/shallow").write_text(f"{last}\n")
    with pytest.raises(RunError, match="--unshallow"):
        Repository(project.root).between(f"{first}..")


def test_a_package_with_no_init_file_is_part_of_a_backends_code(project):
    files = {"mine.py": "from vendor.deep import part", "vendor/deep/part.py": ""}
    project.write(files)
    assert code_files(str(project.root / "mine.py"), ()) == {project.root / at for at in files}


def test_a_region_is_gated_on_every_backend_and_keeps_its_identity(project):
    project.commit("one", {"model.py": "# old", "suite.yaml": f"backends: [torch]\n{REGION}"})
    project.write({"model.py": "# new"})
    (then,), now = old(project).cases, load_suite(project.root / "suite.yaml").cases[0]
    assert Path(then.arguments["fn"].removesuffix(":f")).read_text() == "# old"
    assert case_key(then) == case_key(now) and measured_key(then) != measured_key(now)


EDITABLE = """
import importlib.machinery, sys
from runners.worker.relocation import redirect

class Editable:
    def find_spec(name, path=None, target=None):
        return None if path else importlib.machinery.PathFinder.find_spec(name, [root + "/src"])

root, copy = sys.argv[1:]
sys.meta_path.append(Editable)
sys.path.append(root + "/.venv/lib/site-packages")
redirect({root: copy})
import installed, package.part
print(package.part.AGE, installed.AGE)
"""


def test_an_editable_package_comes_from_the_copy_and_an_installed_one_does_not(project):
    names = (
        "src/package/__init__.py",
        "src/package/part.py",
        ".venv/lib/site-packages/installed.py",
    )
    head = project.commit("one", dict.fromkeys(names, "AGE = 'old'"))
    project.write(dict.fromkeys(names, "AGE = 'new'"))
    Repository(project.root).export(head, copy := project.root.with_name("copy"))
    command = [sys.executable, "-c", EDITABLE, project.root, copy]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[2]) == b"old new\n"


def test_a_library_that_git_knows_nothing_of_is_refused(project):
    project.commit("one", {".gitignore": "*.so", "lib.so": ""} | suite_with("use: lib.so"))
    with pytest.raises(RunError, match="give a library a `build:`"):
        old(project)


def test_the_stamp_says_whether_the_tree_is_dirty(project):
    config = str(project.root / "suite.yaml")
    assert stamp(config) == {"git_commit": None, "git_dirty": None}
    head = project.commit("one", {"suite.yaml": CASE})
    assert stamp(config) == {"git_commit": head, "git_dirty": False}
    project.write({"suite.yaml": ""})
    assert stamp(config) == {"git_commit": head, "git_dirty": True}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--against", "nowhere"], "git fetch --unshallow"),
        (["run", "--against=--all"], "has no commit '--all'"),
        (["run", "--against", "HEAD", "--slurm", "2"], "drop --slurm"),
        (["run", "--against", "HEAD~1"], "backend mine: `false` ended with status 1"),
        (["run", "--baseline", "min"], "mine"),
        (["history", "HEAD"], "Write A..B"),
        (["history", "HEAD..HEAD~1"], "older one first"),
    ],
)
def test_bad_usage_is_status_2_and_leaves_nothing(project, orchestrate, arguments, message):
    for subject in ("one", "two"):
        project.commit(subject, suite_with("use: lib.so, build: 'false'"))
    status, text = orchestrate(arguments[0], project.root / "suite.yaml", *arguments[1:])
    assert status == 2 and message in text and not Path("reports").exists()
