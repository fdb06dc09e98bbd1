from pathlib import Path

import pytest

from runners.worker.interpreter import guarded
from tests.interpreter.subprocesses import interpreted

SOURCE = (Path(__file__).parent / "planted.py").read_text().splitlines()


@pytest.fixture(scope="module")
def said():
    return interpreted("tests.interpreter.planted")


@pytest.mark.parametrize(
    "name", ["masked", "atomic_sum", "locked_sum", "duplicate_writes", "tuned"]
)
def test_a_sound_kernel_raises_no_alarm(said, name):
    assert said[name] is None


@pytest.mark.parametrize(("kind", "tensor"), [("load", "x"), ("store", "out")])
def test_a_missing_mask_is_reported_with_kernel_line_program_and_offset(said, kind, tensor):
    (line,) = (n for n, text in enumerate(SOURCE, 1) if text.endswith(f"# the {kind}"))
    assert said[f"unmasked_{kind}"].startswith(
        f"KernelFault: double (planted.py:{line}), program (2, 0, 0):"
        f" stray {kind} at offset 20 of `{tensor}` (20 elements)"
    )


def test_a_kernel_that_depends_on_order_is_wrong(said):
    assert said["order"] == "wrong values"


def test_each_program_runs_once_in_an_order_that_the_seed_decides(said):
    first, again, other = said["orders"]
    assert sorted(first) == [*range(12)] != first
    assert first == again != other


@pytest.mark.parametrize(("name", "other"), [("plain_sum", "load"), ("zeroed_by_first", "atomic")])
def test_a_plain_store_that_another_program_depends_on_is_a_race(said, name, other):
    assert said[name].startswith("KernelFault: total: race on offset 0 of `out`")
    assert f"and the {other} of program" in said[name]


def test_a_bug_in_only_the_second_autotune_config_is_found_and_named(said):
    assert said["second_config"] == "wrong values (with increment's config 2 of 3, {'block': 32})"


@pytest.mark.parametrize("name", ["one_config", "restored", "reset", "reset_by_hook"])
def test_an_accumulation_that_survives_tuning_passes(said, name):
    assert said[name] is None


def test_an_accumulation_that_tuning_would_spoil_is_wrong(said):
    assert "`restore_value`" in said["unrestored"]
    assert "`restore_value`" in said["reset_loses_input"]
    assert said["counts_on_reset"].startswith("wrong values")


def test_atomic_loads_and_stores_are_atomics(said):
    if "has no attribute 'atomic_store'" in str(said["stray"]):
        pytest.skip("this Triton has no atomic loads and stores")
    assert said["relaxed"] is said["released"] is None
    assert "race on offset" in said["unreleased"]
    assert "stray atomic at offset 4 of `slots`" in said["stray"]


def test_a_table_of_pointers_leads_to_its_tensors_and_no_further(said):
    assert [said[name] for name in ("table", "table_of_tables", "typed_table")] == [None] * 3
    assert "stray load at offset 5 of `*table[" in said["past_a_tables_row"]


@pytest.mark.parametrize("name", ["bf16", "assembly"])
def test_the_interpreters_own_limits_are_not_blamed_on_the_kernel(said, name):
    assert said[name].startswith("InterpreterLimit")


def test_addresses_are_still_checked_in_bf16(said):
    assert "stray store" in said["bf16_unmasked"]


def test_a_process_that_is_not_interpreting_is_refused():
    with pytest.raises(RuntimeError, match="TRITON_INTERPRET=1"), guarded(0):
        pass
