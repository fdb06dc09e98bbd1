import json

from orchestrator.config import load_suite
from runners.worker import protocol


def test_every_case_survives_json():
    for case in (*load_suite("smoke").cases, *load_suite("regions").cases):
        sent = protocol.encode(request := protocol.Fill(case, "wide", 1))
        assert json.loads(sent)["$"] == "Fill"
        assert protocol.decode(sent) == request


def test_replies_and_bare_requests_keep_their_types():
    failure = protocol.decode(protocol.encode(protocol.CellFailure("wrong", "no\nluck")))
    assert (failure.status, failure.detail) == ("wrong", "no\nluck")
    for value in (protocol.Slice((0.5, 2.0), 3), protocol.Release(), None):
        again = protocol.decode(protocol.encode(value))
        assert type(again) is type(value) and again == value
