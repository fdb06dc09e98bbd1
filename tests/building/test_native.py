"""Rust files, C libraries and other interpreters as backends, really built and run."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import orchestrator
from orchestrator.building import built
from orchestrator.building.starters import write_starter
from orchestrator.config import ConfigError, load_suite
from orchestrator.results import RunError
from orchestrator.running.identity import conditions

MANUAL = (Path(__file__).parents[2] / "docs/rust.md").read_text()

FAULTS = """
pub fn gather(input: View<f64>, dim: usize, _: View<i64>, _: ViewMut<f64>) -> Result<(), String> {
    match dim {
        0 => Err(format!("no luck with {}", input[[99, 0]])),
        _ => Err("no luck".into()),
    }
}

pub fn index<T: Element, I: Position>(input: View<T>, indices: &[View<I>], mut out: ViewMut<T>) {
    for at in 0..out.len() {
        let place = |axis: usize| indices[axis][[at]].among(input.shape()[axis]);
        out[[at]] = input[[place(0), place(1)]];
    }
}

pub fn copy(input: View<u8>, mut out: ViewMut<f32>) {
    (0..out.len()).for_each(|at| out[[at]] = input[[at]].into());
}

pub fn mul_(mut lhs: ViewMut<stridebench::f16>, rhs: View<f32>) {
    for x in lhs.storage() {
        *x = stridebench::f16::from_f32(x.to_f32() * rhs.storage()[0]);
    }
}

pub fn r#where<T: Element>(mask: View<bool>, lhs: View<T>, rhs: View<T>, mut out: ViewMut<T>) {
    (0..out.len()).for_each(|at| out[[at]] = if mask[[at]] { lhs[[at]] } else { rhs[[at]] });
}

pub fn embedding_bag(
    _: View<f64>, _: View<i64>, offsets: Option<View<i64>>, mode: &str,
    weights: Option<View<f64>>, _: ViewMut<f64>,
) {
    unsupported(format!("{:?} {mode} {}", offsets.map(|it| it.len()), weights.is_some()))
}

#[cfg(feature = "flags")]
pub fn scatter_reduce_(
    _: ViewMut<f64>, dim: usize, _: View<i64>, _: View<f64>, reduce: &str, own: bool,
) {
    unsupported(format!("{dim} {reduce} {own}"))
}
"""
SUITE = """
backends:
  - torch
  - {name: manual, use: manual.rs, features: [flags]}
  - {name: ndarray, use: rust/kernels.rs, dependencies: {ndarray: "0.17"}}
  - {name: c, use: c/libmine.so, build: make -C c}
  - {name: other, use: python/kernels.py, python: bare/bin/python, env: {FLAVOUR: mint}}
  - {name: absent, use: libnone.so, build: "echo 'error: no compiler'; false", optional: true}
devices: [cpu]
threads: [1]
dtypes: [f64]
cases:
  - {name: product, op: mul, dtypes: [f32, c64], lhs: [8, 8], rhs: [8, 8]}
  - {name: broadcast, op: mul, dtypes: [f32], lhs: {shape: [9, 7], permute: [1, 0]}, rhs: [9]}
  - {name: panics, op: gather, input: [3, 4], dim: 0, index: [3, 4]}
  - {name: fails, op: gather, input: [3, 4], dim: 1, index: [3, 4]}
  - {name: rows, op: index_select, input: [50, 8], dim: -2, index: [20]}
  - {name: add, op: index_add_, dtypes: [f64, f32], input: [9, 4], dim: 0,
     index: [20], source: [20, 4]}
  - {name: take, op: take, dtypes: [bf16], input: [9, 4], index: {shape: [20], dtype: i32}}
  - {name: pairs, op: index, input: [9, 4], indices: [[20], [20]]}
  - {name: flags, op: scatter_reduce_, input: [9], dim: -1, index: [5], source: [5], reduce: amin}
  - {name: sums, op: sum, input: {shape: [9, 7], strides: [-1, 9]}, dim: -1}
  - {name: backwards, op: mul, dtypes: [f32], lhs: {shape: [9, 7], strides: [7, -1]}, rhs: [7]}
  - {name: cast, op: copy, dtypes: [u8], input: [99], out: {dtype: f32, strides: [-2]}}
  - {name: scale, op: mul_, dtypes: [f16], lhs: [99], rhs: 0.1}
  - {name: choice, op: where, condition: [99], lhs: [99], rhs: [99]}
  - {name: bags, op: embedding_bag, input: [9, 4], index: [20], offsets: [3], mode: mean}
  - {name: squared, op: region, fn: "fns.py:squared", args: [[8, 8]]}
  - {name: in_place, op: region, fn: "fns.py:in_place", args: [[8, 8], [8, 8]]}
"""


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


def bare_python(folder):
    """An environment with this one's torch under another version, and no NumPy or stridebench."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not re.match(r"numpy|stridebench|runners|orchestrator|torch-|.*\.pth", entry.name):
            (site / entry.name).symlink_to(entry)
    (site / "torch-1.dist-info").mkdir()
    (site / "torch-1.dist-info/METADATA").write_text("Name: torch\nVersion: 1\n")
    (site / "sitecustomize.py").write_text(
        "import platform; platform.python_version = lambda: '3.99'"
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")
    for language in ("python", "rust", "c"):
        write_starter(language, folder / language)
    bare_python(folder / "bare")
    examples = "".join(re.findall(r"```rust\n(.*?)```", MANUAL, re.DOTALL))
    (folder / "manual.rs").write_text(examples + FAULTS)
    (folder / "fns.py").write_text("squared = lambda x: x * x\nin_place = lambda x, y: x.mul_(y)\n")
    (folder / "suite.yaml").write_text(SUITE)
    return folder


@pytest.fixture(scope="module")
def run(folder):
    return orchestrator.run(folder / "suite.yaml", folder / "run", runs=3)


@pytest.mark.parametrize(
    ("backend", "name", "dtype", "status", "detail"),
    [
        ("manual", "product", "c64", "ok", ""),
        ("manual", "broadcast", "f32", "unsupported", "only operands that lie alike"),
        ("manual", "panics", "f64", "error", r"panicked at manual.rs:\d+: position \[99, 0\] is"),
        ("manual", "fails", "f64", "error", "^no luck$"),
        ("manual", "add", "f64", "ok", ""),
        ("manual", "add", "f32", "unsupported", "`index_add_` does not take these dtypes"),
        ("manual", "take", "bf16", "ok", ""),
        ("manual", "pairs", "f64", "ok", ""),
        ("manual", "flags", "f64", "unsupported", "^0 amin true$"),
        ("manual", "rows", "f64", "unsupported", "no function `index_select`"),
        ("manual", "sums", "f64", "ok", ""),
        ("manual", "cast", "u8", "ok", ""),
        ("manual", "scale", "f16", "ok", ""),
        ("manual", "choice", "f64", "ok", ""),
        ("manual", "bags", "f64", "unsupported", r"^Some\(3\) mean false$"),
        ("torch", "backwards", "f32", "unsupported", "no negative stride"),
        ("ndarray", "backwards", "f32", "ok", ""),
        ("c", "backwards", "f32", "ok", ""),
        ("ndarray", "broadcast", "f32", "ok", ""),
        ("ndarray", "rows", "f64", "ok", ""),
        ("ndarray", "squared", "f64", "ok", ""),
        ("ndarray", "in_place", "f64", "unsupported", "shares memory with an input"),
        ("c", "broadcast", "f32", "ok", ""),
        ("c", "rows", "f64", "ok", ""),
        ("c", "product", "c64", "unsupported", "only f32 matrices"),
        ("other", "broadcast", "f32", "ok", ""),
        ("absent", "rows", "f64", "skipped", "could not be built: .*error: no compiler"),
    ],
)
def test_each_cell(run, backend, name, dtype, status, detail):
    row = run.results.filter(backend=backend, benchmark=name, dtype=dtype).row(0, named=True)
    assert row["status"] == status and re.search(detail, row["detail"] or "")


def test_a_reversed_case_is_timed_against_the_first_backend_that_runs_it(run):
    row = run.results.filter(backend="c", benchmark="backwards").row(0, named=True)
    assert row["baseline"] == "ndarray" and row["speedup"] > 0


def test_each_worker_reports_what_it_ran(run, folder):
    workers = {worker["backend"]: worker for worker in run.meta["workers"]}
    assert workers["other"]["versions"]["python"] == "3.99" != run.meta["versions"]["python"]
    assert "numpy" not in workers["other"]["versions"]
    assert workers["other"]["env"]["FLAVOUR"] == "mint"
    assert set(workers["ndarray"]["versions"]) == {"rustc", "ndarray"}
    assert len({workers[name]["digest"] for name in ("torch", "manual", "ndarray", "c")}) == 4
    page = (run.directory / "report.html").read_text()
    assert "python 3.99" in page and "FLAVOUR=mint" in page and workers["c"]["digest"] in page
    assert os.fspath(folder / "manual") not in (run.directory / "run.json").read_text()


def test_resuming_goes_by_each_build_and_each_interpreters_versions(run, folder):
    def now():
        return conditions(built(load_suite(folder / "suite.yaml")), "here")

    before = now()
    for path, old, new in [
        (folder / "manual.rs", "no luck", "bad luck"),
        (folder / "c/kernels.c", "only f32", "just f32"),
        (next(folder.glob("bare/lib/*/*/torch-1.dist-info/METADATA")), "1", "2"),
    ]:
        path.write_text(path.read_text().replace(old, new))
    os.utime(folder / "manual.rs", (1, 1))  # as when an old copy is moved back
    changed = {name for name, value in now().items() if value != before[name]}
    assert changed == {"backend manual", "backend c", "backend other"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("pub fn mul() { 1 + () }", r"does not compile\nerror\[E0277\](.|\n)*bad.rs:1"),
        ("pub fn mul(a: f64) {}", r"`mul` does not fit(.|\n)*takes 1 argument but 3"),
        ("fn mul() {}", "has no public function of an op"),
    ],
)
def test_a_file_that_does_not_build_stops_the_run_with_cargos_words(tmp_path, source, message):
    (tmp_path / "bad.rs").write_text(source)
    (tmp_path / "suite.yaml").write_text("{backends: [{name: b, use: bad.rs}], include: [smoke]}")
    with pytest.raises(RunError, match=message):
        orchestrator.run(tmp_path / "suite.yaml", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_build_follows_the_workspace_around_the_config(tmp_path):
    for name, text in {
        "Cargo.toml": '[workspace]\n[patch.crates-io]\nitoa = {path = "my itoa"}',
        "my itoa/Cargo.toml": '[package]\nname = "itoa"\nversion = "1.9.99"',
        "my itoa/src/lib.rs": "",
        "bench/k.rs": "pub fn mul<A, B>(_: A, _: A, _: B) {}",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def backend(keys):
        suite = f"{{backends: [{{name: b, use: k.rs, {keys}}}], include: [smoke]}}"
        (tmp_path / "bench/suite.yaml").write_text(suite)
        return built(load_suite(tmp_path / "bench/suite.yaml")).backends[0]

    assert backend("dependencies: {itoa: '1'}").versions["itoa"] == "1.9.99"
    with pytest.raises(RunError, match="no `cfg` asks about the feature `simd`"):
        backend("features: [simd]")


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        ("use: torch, rustflags: -O", "rustflags: is only for a backend that is a .rs file"),
        ("use: torch, python: no/python", "python: there is no program"),
        ("use: libnone.so", "use: there is no file"),
    ],
)
def test_a_backends_keys_are_checked(tmp_path, backend, message):
    (tmp_path / "suite.yaml").write_text(
        f"{{backends: [{{name: b, {backend}}}], include: [smoke]}}"
    )
    with pytest.raises(ConfigError, match=message):
        load_suite(tmp_path / "suite.yaml")


@pytest.mark.parametrize("language", ["python", "rust", "c", "triton"])
def test_init_writes_a_suite_that_loads_and_overwrites_nothing(tmp_path, language):
    write_starter(language, tmp_path)
    assert len(load_suite(tmp_path / "suite.yaml").backends) == 2
    assert not (tmp_path / "libmine.so").exists()
    with pytest.raises(FileExistsError, match=r"suite\.yaml"):
        write_starter(language, tmp_path)
