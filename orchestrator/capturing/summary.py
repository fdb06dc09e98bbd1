"""What a capture says of itself, in the terminal and at the top of its config."""

from collections import Counter, defaultdict

from runners.capture.findings import COMPUTE, SETUP, Findings, Group

NAMED = 4
"""Operators listed for each reason."""


def percent(part: float, whole: float) -> str:
    share = part / whole if whole else 0.0
    return f"{share:.1%}" if share >= 0.0005 else "under 0.1%"


def memory_bound_time(findings: Findings) -> float:
    return sum(group.time for group in findings.groups if group.outcome not in (COMPUTE, SETUP))


def coverage(findings: Findings, cases: list[Group], left_out: list[Group]) -> list[str]:
    whole = memory_bound_time(findings)
    share = percent(sum(case.time for case in cases), whole)
    lines = [
        f"{_counted(len(cases), 'case')} for {_counted(sum(c.calls for c in cases), 'call')}:"
        f" {share} of the time outside {COMPUTE}."
    ]
    compute = sum(group.time for group in left_out if group.outcome == COMPUTE)
    if findings.timed:
        where = "a GPU" if findings.device == "cuda" else "the CPU"
        lines.append(
            f"That time was {whole / 1e3:,.2f} ms on {where},"
            f" {percent(whole, whole + compute)} of all the operators' time."
        )
    else:
        lines.append("There were no times to go by, so shares are estimated from bytes.")
    return lines + _reasons(left_out, whole)


def _reasons(left_out: list[Group], whole: float) -> list[str]:
    by_reason: dict[str, list[Group]] = defaultdict(list)
    for group in sorted(left_out, key=lambda g: (g.outcome in (COMPUTE, SETUP), -g.time)):
        by_reason[str(group.outcome)].append(group)
    lines = ["Left out:"] if left_out else []
    for reason, groups in by_reason.items():
        names = list(Counter(group.operator for group in groups))
        listed = ", ".join(names[:NAMED]) + (" and others" if names[NAMED:] else "")
        amount = _counted(sum(group.calls for group in groups), "call")
        if reason not in (COMPUTE, SETUP):
            amount += f", {percent(sum(group.time for group in groups), whole)}"
        lines.append(f"  {amount}: {reason} ({listed})")
    return lines


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
