"""How often `--against` and `history` are right, on throwaway repositories with a known answer.

    python scripts/gate_trials.py against --trials 20 --threads 1,2
    python scripts/gate_trials.py history python

A kernel is slowed by spinning for a share of the time that it has just taken. The unchanged one
runs the same code with a share of zero, and differs from its old revision by a comment.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Queue

from orchestrator.compare.against import against
from orchestrator.config import Overrides, load_suite
from orchestrator.history import trace
from orchestrator.machine.topology import read_topology
from orchestrator.measuring.workers import nursery_for

PYTHON = """# {comment}
from time import perf_counter

import torch

SHARES = {{{size}: {share}}}


def _slowed(start, out):
    end = (perf_counter() - start) * SHARES.get(out.numel(), 0.0) + perf_counter()
    while perf_counter() < end:
        pass
    return out


def mul(lhs, rhs, *, out):
    return _slowed(perf_counter(), torch.mul(lhs, rhs, out=out))


def index_select(input, dim, index, *, out):
    return _slowed(perf_counter(), torch.index_select(input, dim, index, out=out))
"""
ADAPTER = """use stridebench::{View, ViewMut};

pub fn mul(lhs: View<f32>, rhs: View<f32>, out: ViewMut<f32>) {
    product::multiply(lhs.ndarray(), rhs.ndarray(), out.ndarray());
}
"""
CRATE = """// {comment}
use ndarray::{{ArrayViewD, ArrayViewMutD, Zip}};

pub fn multiply(lhs: ArrayViewD<f32>, rhs: ArrayViewD<f32>, out: ArrayViewMutD<f32>) {{
    let share = if out.len() == {size} {{ {share} }} else {{ 0.0 }};
    let start = std::time::Instant::now();
    Zip::from(out).and_broadcast(lhs).and_broadcast(rhs).for_each(|out, a, b| *out = a * b);
    let end = start.elapsed().mul_f64(1.0 + share);
    while start.elapsed() < end {{}}
}}
"""
MANIFEST = (
    'package = {name = "product", version = "0.1.0", edition = "2021"}\n'
    'dependencies = {ndarray = "0.17"}\n'
)


def twenty_cases():
    """By the elements of their results: four layouts, at sizes from L2 to L3."""
    cases = {}
    for step in range(20):
        n = 264 + 16 * step
        kind, entry = [
            ("contiguous", {"op": "mul", "lhs": [n, n], "rhs": [n, n]}),
            ("transposed", {"op": "mul", "lhs": {"shape": [n, n], "permute": [1, 0]}, "rhs": [n]}),
            ("outer", {"op": "mul", "lhs": [n, 1], "rhs": [1, n]}),
            ("rows", {"op": "index_select", "input": [2 * n, n], "dim": 0, "index": [n]}),
        ][step % 4]
        cases[n * n] = {"name": f"{kind}_{n}", **entry}
    return cases


def git(folder, *arguments):
    who = ("-c", "user.name=trial", "-c", "user.email=trial@example.invalid")
    subprocess.run(["git", *who, *arguments], cwd=folder, check=True, capture_output=True)


def commit(folder, subject):
    git(folder, "init")
    git(folder, "add", "--all")
    git(folder, "commit", "--message", subject)


def trial(options):
    """One run of the gate, which prints its outcome as JSON."""
    dice, cases, folder = random.Random(options.seed), twenty_cases(), options.folder
    size, mine = dice.choice(list(cases)), {"name": "mine", "use": "kernels.py"}
    backends = [mine, "torch"] if options.seed % 2 else ["torch", mine]
    config = {"backends": backends, "devices": ["cpu"], "cases": list(cases.values())}
    folder.mkdir(parents=True)
    (folder / "suite.yaml").write_text(json.dumps(config))
    (folder / "kernels.py").write_text(PYTHON.format(comment="old", size=size, share=0.0))
    commit(folder, "Add the kernels")
    (folder / "kernels.py").write_text(PYTHON.format(comment="new", size=size, share=options.share))
    start = time.monotonic()
    suite = load_suite(folder / "suite.yaml", Overrides(threads=options.threads))
    with nursery_for(suite) as nursery:
        outcome = against(suite, "HEAD", nursery, [], folder / "run")
    slower = [each.change.cell.benchmark for each in outcome.regressions]
    changes = {each.change.cell.benchmark: each.change for each in outcome.judgements}
    planted = changes[cases[size]["name"]]
    record = {
        "threads": options.threads,
        "share": options.share,
        "failed": outcome.failed,
        "case": cases[size]["name"],
        "measured": round(1 / planted.speedup.value - 1, 3),
        "slower": slower,
        "verdicts": Counter(each.verdict for each in outcome.judgements),
        "seconds": round(time.monotonic() - start, 1),
    }
    print(json.dumps(record))


def trials(options):
    """Each trial is a process with cores of its own. Trials that fit the machine run at once."""
    cpus = list({cpu.core: cpu.id for cpu in read_topology().cpus}.values())
    if options.hyperthreads:
        cpus = [cpu.id for cpu in sorted(read_topology().cpus, key=lambda cpu: cpu.core)]
    for threads in map(int, options.threads.split(",")):
        free = Queue()
        for first in range(0, len(cpus) - threads + 1, threads):
            free.put(",".join(map(str, cpus[first : first + threads])))

        def run(job, threads=threads, free=free):
            share, seed = job
            own, folder = free.get(), options.folder / f"{threads}-{share}-{seed}"
            command = ["taskset", "--cpu-list", own, sys.executable, __file__, f"--folder={folder}"]
            command += ["trial", f"--threads={threads}", f"--share={share}", f"--seed={seed}"]
            ran = subprocess.run(command, capture_output=True, text=True, check=False)
            free.put(own)
            if ran.returncode:
                raise RuntimeError(ran.stderr)
            print(ran.stdout, end="", flush=True)
            return json.loads(ran.stdout)

        seeds = range(options.seed, options.seed + options.trials)
        with ThreadPoolExecutor(free.qsize()) as pool:
            found = list(pool.map(run, [(share, seed) for seed in seeds for share in (0.0, 0.1)]))
        alarms = sum(each["failed"] for each in found if not each["share"])
        caught = sum(each["case"] in each["slower"] for each in found if each["share"])
        print(f"{threads} threads, of {options.trials}: {alarms} false alarms, {caught} caught")


def history(options):
    """Thirty commits: one slows a case by 15%, and another does not build."""
    folder, rust = options.folder / "repository", options.language == "rust"
    cases = dict(list(twenty_cases().items())[:3])
    dice = random.Random(options.seed)
    size, guilty = dice.choice(list(cases)), dice.randrange(1, 31)
    broken = 15 if guilty not in (15, 16) else 7  # where the search looks first
    mine = {"name": "mine", "use": "kernels.rs" if rust else "kernels.py"}
    (folder / "product/src").mkdir(parents=True)
    if rust:
        mine["dependencies"] = {"ndarray": "0.17", "product": {"path": "product"}}
        (folder / "kernels.rs").write_text(ADAPTER)
        (folder / "product/Cargo.toml").write_text(MANIFEST)
    config = {
        "backends": ["torch", mine],
        "threads": [1],
        "devices": ["cpu"],
        "cases": list(cases.values()),
    }
    (folder / "suite.yaml").write_text(json.dumps(config))
    for number in range(31):
        share = 0.15 * (number >= guilty)
        text = (CRATE if rust else PYTHON).format(comment=number, size=size, share=share)
        source = folder / ("product/src/lib.rs" if rust else "kernels.py")
        source.write_text(text + "(" * (number == broken))
        commit(folder, f"Make change {number}")
    found, page = trace(load_suite(folder / "suite.yaml"), "HEAD~30..", options.folder / "history")
    found.print()
    steps = [(step.cell.benchmark, step.at) for step in found.steps]
    print(f"planted {(cases[size]['name'], guilty)}, found {steps}; see {page}")
    sys.exit(steps != [(cases[size]["name"], guilty)])


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--folder", type=Path, help="where the repositories and runs are kept")
commands = parser.add_subparsers(required=True)
many, one, past = map(commands.add_parser, ("against", "trial", "history"))
many.add_argument("--trials", type=int, default=20)
many.add_argument("--hyperthreads", action="store_true", help="let trials share a core's threads")
one.add_argument("--share", type=float, default=0.1)
past.add_argument("language", choices=("python", "rust"))
for command, function in ((many, trials), (one, trial), (past, history)):
    command.add_argument("--seed", type=int, default=0)
    command.set_defaults(function=function)
many.add_argument("--threads", default="1,2")
one.add_argument("--threads", default="1")
options = parser.parse_args()
options.folder = options.folder or Path(tempfile.mkdtemp(), "trials")
os.environ.setdefault("XDG_CACHE_HOME", str(options.folder.with_name("cache")))
options.function(options)
