"""Whole configs: settings, sweeps, includes and the command line's options."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.config import ConfigError, json_schema, limits, load_suite

MUL = "op: mul, lhs: [4], rhs: [4]"
CASES = f"cases: [{{name: a, {MUL}}}]"


def names(suite):
    return [case.name for case in suite.cases]


def test_defaults(load):
    suite = load(CASES)
    assert [b.name for b in suite.backends] == [
        "torch",
        "numpy",
        "strided-kernel",
        "rust",
        "triton",
    ]
    assert (suite.name, suite.baseline, suite.threads) == ("suite", "torch", (1, "max"))
    assert (suite.devices, suite.cache, suite.timeout, suite.seed) == (None, None, 120, 0)
    assert [case.dtype for case in suite.cases] == ["f32"]


def test_a_name_may_be_any_line_of_text(load):
    name = "<b>$x_{1}$ \N{MAN}\N{ZERO WIDTH JOINER}\N{MICROSCOPE}"
    assert names(load(f"cases: [{{name: '{name}', {MUL}}}]")) == [name]


def test_one_value_or_commas_stand_for_a_list(load):
    suite = load(f"threads: 2\ndtypes: torch.float64, half, f64\nbackends: rust\n{CASES}")
    assert (suite.threads, suite.baseline) == ((2,), "rust")
    assert [case.dtype for case in suite.cases] == ["f64", "f16"]
    assert load(f"threads: sweep\n{CASES}").threads == "sweep"


def test_every_problem_is_told_at_once_in_line_order(problems):
    assert problems(
        """
        thread: [1]
        dtypes: [f64, flaot32]
        backends: [torch, rsut]
        baseline: torhc
        cases:
          - name: a
            op: mul
            lsh: [4]
            rhs: {shape: [4], stride: [1]}
          - name: b_{n}
            op: mul
            params: {n: [4, 5, 6]}
            lhs: [3, 4]
            rhs: [3, n]
          - {name: b_4, op: mul, lhs: [4], rhs: [4]}
          - mul
        """,
        threads="0",
    ) == [
        "--threads: expected a count from 1 to 4096, max or sweep, not '0'",
        "suite.yaml:1: thread: unknown key 'thread'; did you mean 'threads'?",
        "suite.yaml:2: dtypes[1]: unknown dtype 'flaot32'; did you mean 'float32'?",
        "suite.yaml:3: backends[1]: unknown built-in backend 'rsut'; did you mean 'rust'? "
        "(your own is written {name: mine, use: my_kernels.py})",
        "suite.yaml:4: baseline: unknown backend 'torhc'; use one of torch, rsut",
        "suite.yaml:8: cases[0].lsh: unknown key 'lsh'; did you mean 'lhs'?",
        "suite.yaml:9: cases[0].rhs.stride: unknown key 'stride'; did you mean 'strides'?",
        "suite.yaml:14: cases[1].rhs: (3, 5) does not broadcast with lhs (3, 4) (at n=5)",
        "suite.yaml:15: cases[2].name: 'b_4' is also the name at suite.yaml:10; rename one",
        "suite.yaml:16: cases[3]: expected a case: a mapping with `name`, `op` and its operands",
    ]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("backends: [{name: limit, use: torch}]", "the streaming pass"),
        ("backends: [torch, torch]", "a second backend named 'torch'"),
        ("backends: [{name: 'a,b', use: torch}]", "a name with a comma"),
        ("backends: [{name: a, use: gone.py}]", "backends[0].use: there is no file"),
        ("backends: [{name: a, use: my kernels}]", "is not a .py, .rs or .so file"),
        ("backends: [{name: a, uses: torch}]\nbaseline: a", "did you mean 'use'?"),
        ("backends: [{name: torch, env: {A: [1]}}]", "backends[0].env.A: expected text"),
        ("backends: [{name: torch, env: {A=1: x}}]", "backends[0].env.A=1: write a variable"),
        ("backends: []", "is empty; list at least one"),
        ("threads: [1, sweep]", "sweep stands alone"),
        ("devices: [gpu]", "use one of cpu, cuda"),
        ("cache: Cold", "use one of warm, cold"),
        ("timeout: 0", "must be greater than 0"),
        ('name: "a\\nb"', "one line of printable text"),
    ],
)
def test_bad_settings(problems, setting, expected):
    (line,) = problems(f"{setting}\n{CASES}")
    assert expected in line


def test_params_as_a_product_and_as_rows(load):
    suite = load(
        """
        cases:
          - name: "{op}_{n}"
            op: "{op}"
            label: n={n};half={n//2}
            params: {op: [take, embedding], n: [4, 2**3]}
            input: [n, 2*n]
            index: ["{n}"]
          - name: rows_{j}_{k}
            op: mul
            params: [{j: 2, k: 3}, {j: 5, k: 7}]
            lhs: {shape: [j, k], strides: [2*k, 1]}
            rhs: [k]
        """
    )
    assert names(suite) == [
        "take_4",
        "take_8",
        "embedding_4",
        "embedding_8",
        "rows_2_3",
        "rows_5_7",
    ]
    second = suite.cases[1]
    assert (second.op, second.family, second.shape) == ("take", "take_{n}", "n=8;half=4")
    assert suite.cases[-1].arguments["lhs"].layout.strides == (14, 1)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("name: a, params: {n: [1, 2]}", "name: makes 'a' twice"),
        ("name: 'a{m}', params: {n: [1]}", "name: unknown param 'm'; use one of n"),
        ("name: a, params: {n: []}", "params.n: is empty"),
        ("name: a, params: {n: [1.5]}", "params.n[0]: '1.5' is not a whole number"),
        ("name: a, params: {n: '1,024'}", "params.n"),
        ("name: a, params: {2n: [1]}", "params.2n: a param's name"),
        ("name: a, params: [3]", "params[0]: expected a mapping"),
        ("name: {n}, params: {n: [1]}", "name: expected text; put it in quotes"),
    ],
)
def test_bad_params(problems, keys, expected):
    (line,) = problems(f"cases: [{{{keys}, {MUL}}}]")
    assert expected in line


def test_too_many_cases_or_cells_are_refused_before_expanding(problems):
    hundred = list(range(1, 101))
    sweep = "cases: [{{name: a, params: {}, " + MUL + "}}]"
    (line,) = problems(sweep.format(dict.fromkeys("abcdef", hundred)))
    assert "1,000,000,000,000 cases" in line
    (line,) = problems(f"threads: {hundred}\n" + sweep.format(dict.fromkeys("ab", hundred)))
    assert "5,000,000 cells" in line


def test_included_files_keep_their_dtypes_and_folder_and_count_once(load, tmp_path):
    Path("sub").mkdir()
    Path("sub/b.yaml").write_text(
        "dtypes: [c64]\ninclude: [c.yaml]\n"
        "cases: [{name: b, op: region, fn: 'f.py:g', args: [[1]]}]"
    )
    Path("sub/c.yaml").write_text(f"cases: [{{name: c, {MUL}}}]")
    suite = load(f"dtypes: [f64]\ninclude: [sub/c.yaml, sub/b.yaml]\n{CASES}")
    assert [(c.name, c.dtype) for c in suite.cases] == [("c", "f64"), ("b", "c64"), ("a", "f64")]
    assert suite.cases[1].arguments["fn"] == f"{tmp_path}/sub/f.py:g"
    assert load("include: smoke").cases == load_suite("smoke").cases


def test_bad_includes(problems):
    Path("loop.yaml").write_text("include: [suite.yaml]\nsed: 1")
    lines = problems("include: [loop.yaml, lop.yaml]")
    assert lines[0].startswith("loop.yaml:1: include[0]: suite.yaml leads back")
    assert lines[1].startswith("loop.yaml:2: sed: unknown key")
    assert lines[2].endswith("did you mean 'loop.yaml'?")
    for depth in range(limits.INCLUDE_DEPTH + 2):
        Path(f"{depth}.yaml").write_text(f"include: [{depth + 1}.yaml]")
    (line,) = problems("include: [0.yaml]")
    assert "deeper than the limit" in line


def test_a_suite_by_name_even_beside_a_folder_of_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("smoke").mkdir()
    assert load_suite("smoke").source == "smoke"
    with pytest.raises(ConfigError, match="did you mean 'smoke'"):
        load_suite("configs/smoke.yaml")


def test_options_replace_settings(load, tmp_path):
    Path("mine.py").touch()
    text = f"""
        backends: [torch, {{name: mine, use: mine.py}}]
        cases: [{{name: a, dtypes: [bf16], {MUL}}}]
        """
    suite = load(text, backends="mine,torch", threads="1, 4,max", dtypes="f64,c64", devices="cpu")
    uses = [(backend.name, backend.use) for backend in suite.backends]
    assert uses == [("mine", f"{tmp_path}/mine.py"), ("torch", "torch")]
    assert (suite.baseline, suite.threads, suite.devices) == ("torch", (1, 4, "max"), ("cpu",))
    assert [case.dtype for case in suite.cases] == ["f64", "c64"]
    suite = load(text, backends="torch-compile,mine", runs=3, warmups=0)
    assert (suite.baseline, suite.runs, suite.warmups) == ("torch-compile", 3, 0)


def test_dtypes_that_an_op_refuses_are_passed_over(load, problems):
    amax = "op: scatter_reduce_, input: [4], dim: 0, index: [2], source: [2], reduce: amax"
    text = f"cases: [{{name: a, {MUL}}}, {{name: b, {amax}}}]"
    assert names(load(text, dtypes="c64")) == ["a"]
    assert problems(text, dtypes="c64", keyword="b")[0].startswith("--dtypes: no selected case")
    assert "amax needs an order" in problems(f"dtypes: [c64]\n{text}")[0]


def test_keyword_is_a_glob_and_a_name_matches_itself(load, problems):
    text = f"cases: [{{name: 'x[1]', {MUL}}}, {{name: xyz, {MUL}}}]"
    assert names(load(text, keyword="x[1]")) == ["x[1]"]
    assert names(load(text, keyword="x*")) == ["x[1]", "xyz"]
    assert problems(text, keyword="y") == ["-k: no case's name matches 'y'; did you mean '*y*'?"]


def test_bad_options(problems):
    lines = problems(CASES, backends="nunpy", dtypes="f65", devices="", runs=0, warmups=-1)
    options = sorted(line.split(":")[0] for line in lines)
    assert options == ["--backends", "--devices", "--dtypes", "--runs", "--warmups"]


def test_the_schema_describes_cases_and_refuses_other_keys():
    schema = json.loads(json.dumps(json_schema()))
    case = schema["$defs"][schema["properties"]["cases"]["items"]["$ref"].rsplit("/")[-1]]
    assert case["required"] == ["name", "op"]
    assert "index_copy_" in case["properties"]["op"]["anyOf"][0]["enum"]
    assert schema["additionalProperties"] is case["additionalProperties"] is False


def test_loading_imports_nothing_heavy():
    code = (
        "import sys; from orchestrator.config import load_suite; load_suite('full');"
        "print({'torch', 'numpy', 'polars', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_size_picks_each_cases_keys_through_an_include(load):
    Path("cases.yaml").write_text("""
    cases:
      - {name: "a{n}", op: mul, params: {n: 64}, lhs: [n], rhs: [n],
         sizes: {tiny: {params: {n: 2}, dtypes: [f64]}}}
      - {name: b, op: mul, lhs: [9], rhs: [9], sizes: {tiny: skip}}
      - {name: c, op: mul, lhs: [9], rhs: [9]}
    """)

    def cases(text):
        return [f"{case.name} {case.dtype}" for case in load(text).cases]

    assert cases("include: [cases.yaml]") == ["a64 f32", "b f32", "c f32"]
    assert cases("{include: [cases.yaml], size: tiny}") == ["a2 f64", "c f32"]
    with pytest.raises(ConfigError, match="size: unknown size 'tyni'; use one of tiny"):
        cases("{include: [cases.yaml], size: tyni}")


def test_allocate_is_a_setting_or_a_key_and_never_has_an_out(load):
    text = """
    allocate: true
    cases:
      - {name: a, op: mul, lhs: [9], rhs: [9]}
      - {name: b, op: mul, lhs: [9], rhs: [9], allocate: false}
      - {name: c, op: mul, lhs: [9], rhs: [9], out: {strides: [2]}}
    """
    assert [case.allocate for case in load(text).cases] == [True, False, False]
    with pytest.raises(ConfigError, match=r"cases\[2\].out: a call that allocates gets no `out`"):
        load(text.replace("out:", "allocate: true, out:"))
