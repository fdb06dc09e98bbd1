import pytest

from orchestrator.config.expressions import evaluate, fill, fill_words

PARAMS = {"o": 4, "k": 3, "op": "take"}


@pytest.mark.parametrize(
    ("text", "value"),
    [("o*k*2", 24), ("(k+1)//2", 2), ("o/2", 2), ("2**o - k", 13), ("-k", -3), ("o%k", 1)],
)
def test_arithmetic(text, value):
    assert evaluate(text, PARAMS) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("k/2", "use // to round down"),
        ("o//0", "divides by zero"),
        ("2.5", "not a whole number"),
        ("1e999", "not a whole number"),
        ("True", "not a whole number"),
        ("64x64", "not a whole number"),
        ("len('ab')", "not a whole number"),
        ("o.real", "not a whole number"),
        ("op*2", "the param op is 'take'"),
        ("kk", "did you mean 'k'"),
        ("9**9**9", "exponent"),
        ("2**63", "over the limit"),
        ("-" * 5000 + "1", "over the limit"),
    ],
)
def test_anything_else_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        evaluate(text, PARAMS)


def test_templates():
    assert fill("{op}_{o}x{o*k}", PARAMS) == "take_4x12"
    assert fill_words("{op}_{o}x{o*k}", PARAMS) == "take_{o}x{o*k}"
