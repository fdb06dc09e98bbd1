"""Tests that need an optional tool, a browser or Slurm, skip without it and say how to get it."""

import pytest

ADVICE = pytest.StashKey[list[str]]()


def pytest_addoption(parser):
    parser.addoption(
        "--require-tools",
        action="store_true",
        help="fail the tests that need a browser or Slurm without one, instead of skipping them",
    )


@pytest.fixture(scope="session")
def missing_tool(pytestconfig):
    """Call it with what is missing and how to get it. It does not return."""

    def give_up(advice):
        if pytestconfig.getoption("require_tools"):
            pytest.fail(advice, pytrace=False)
        pytestconfig.stash.setdefault(ADVICE, []).append(advice)
        pytest.skip(advice)

    return give_up


def pytest_terminal_summary(terminalreporter, config):
    # Once for each tool, where -rs would repeat it for each test.
    for advice in dict.fromkeys(config.stash.get(ADVICE, [])):
        terminalreporter.write_line(f"Some tests were skipped: {advice}", yellow=True)
