"""Tables as Markdown, for a pull request."""

import re

from orchestrator.report.contrast import Table

# An underscore within a word needs no escape. The last two would make an emoji or a link.
_SPECIAL = r"[\\`*\[\]<>|~$&@#]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\."


def markdown(title: str, summary: str, notes: list[str], tables: list[Table]) -> str:
    blocks = [f"### {_escaped(title)}", f"**{_escaped(summary)}**"]
    blocks += [f"> {_escaped(note)}" for note in notes]
    for table in tables:
        lines = (table.header, ("---",) * len(table.header), *table.rows)
        blocks.append(f"#### {_escaped(table.title)}")
        blocks.append("\n".join(f"| {' | '.join(map(_escaped, line))} |" for line in lines))
    return "\n\n".join(blocks) + "\n"


def _escaped(text: str) -> str:
    """Markdown that shows `text` on one line."""
    return re.sub(_SPECIAL, r"\\\g<0>", re.sub(r"[\s\x00-\x1f]+", " ", text))
