"""YAML as people type and save it."""

import pytest

from orchestrator.config import limits

CASES = "cases:\n  - {name: größe, op: mul, lhs: [4], rhs: [4]}\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_bom_or_crlf_changes_neither_the_suite_nor_line_numbers(
    load, problems, encoding, newline
):
    def saved(text):
        return text.replace("\n", newline).encode(encoding)

    assert load(saved("name: x\n" + CASES)) == load("name: x\n" + CASES)
    assert problems(saved(CASES + "sead: 1\n"))[0].startswith("suite.yaml:3: sead:")


def test_scalars_mean_what_their_field_needs(load):
    suite = load(
        """
        name: no
        timeout: 1e-5
        seed: 010
        backends: [{name: off, use: torch, env: {A: no, B: 010, C: 1:30, D: 1.10, E: FALSE}}]
        cases:
          - {name: 1:30, op: mul, lhs: [010, 1e3, 1_000], rhs: [1]}
        """
    )
    assert (suite.name, suite.timeout, suite.seed, suite.baseline) == ("no", 1e-5, 10, "off")
    assert list(suite.backends[0].env.values()) == ["no", "010", "1:30", "1.10", "FALSE"]
    assert suite.cases[0].name == "1:30"
    assert suite.cases[0].arguments["lhs"].layout.shape == (10, 1000, 1000)


def test_anchors_and_merges_with_own_keys_winning(load):
    suite = load(
        """
        cases:
          - &base {name: a, op: mul, lhs: &square [4, 4], rhs: [1]}
          - {name: b, rhs: *square, <<: *base}
        """
    )
    assert [(c.name, c.shape) for c in suite.cases] == [
        ("a", "lhs=4x4;rhs=1"),
        ("b", "lhs=4x4;rhs=4x4"),
    ]


def test_empty_keys_and_document_markers_are_harmless(load):
    assert load(f"---\ninclude:\nbaseline: null\n{CASES}---\n") == load(CASES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"timeout: 1:30\n{CASES}", ":1: timeout: must be a valid number"),
        (f"timeout: .nan\n{CASES}", ":1: timeout: must be"),
        (f"timeout: nan\n{CASES}", ":1: timeout: must be"),
        (f"seed: 1\n{CASES}seed: 2", ":4: seed: repeats the key on line 1"),
        (CASES.replace("[4], r", "[1,024], r").replace("[4]", "[1]"), "not 1,000"),
        (f"{CASES}---\n{CASES}", ":4: a second document"),
        ("cases:\n\t- name: a", ":2: found character that cannot start any token"),
        ("cases:\n  - name: {n}x{n}\n", "put quotes around"),
        (f"name:\xa0a\n{CASES}", "no-break spaces"),
        ("cases: [\n", "check the indentation"),
        ("cases: !!python/object/apply:os.getcwd []", "means nothing in a config"),
        ("cases: &loop [*loop]", "*loop needs a finished &loop"),
        ("? [a]\n: b", "a key must be a word"),
        (f"<<: 3\n{CASES}", "only mappings can be merged"),
        ("", "expected a mapping with a `cases:` list"),
        ("- name: a", "expected a mapping with a `cases:` list"),
        ("name: a", "cases: there are none"),
        (CASES.encode("latin-1"), "save it as UTF-8"),
    ],
)
def test_refusals(problems, text, expected):
    (line,) = problems(text)
    assert expected in line


def test_limits_on_size_nesting_and_aliases(problems):
    assert "limit of 4 MB" in problems("#" * (limits.FILE_BYTES + 1))[0]
    assert "limit of 32 levels" in problems("cases: " + "[" * 50 + "]" * 50)[0]
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 30)]
    assert "aliases expanded" in problems("\n".join(["a0: &a0 x", *levels]))[0]
