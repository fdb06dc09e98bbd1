"""Putting the page together."""

import shlex

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from orchestrator.report import svg, units
from orchestrator.report.backends import backends_table
from orchestrator.report.case_charts import limit_chart, ratio_chart, speedup_chart
from orchestrator.report.cells import labelled
from orchestrator.report.contrast import Contrast, Table, between_settings
from orchestrator.report.headline import headlines
from orchestrator.report.palette import palette
from orchestrator.report.problems import cell_count, problems
from orchestrator.report.savings import programs
from orchestrator.report.sweep_charts import scaling_charts, size_charts
from orchestrator.report.table import table_data
from orchestrator.results import Run


def render(run: Run, comparison: Contrast | None) -> str:
    cells = labelled(run, by_run=comparison is not None)
    contrast = comparison or between_settings(cells)
    looks = palette(cells["backend"])
    machines = run.meta.get("machines", {})
    with svg.theme():
        charts = {
            "changes": contrast and ratio_chart(contrast.points, looks, worst=bool(comparison)),
            "speedups": speedup_chart(cells, looks),
            "limits": limit_chart(cells),
            "scaling": scaling_charts(cells, looks),
            "sizes": size_charts(cells, looks, machines),
        }
    return (
        templates()
        .get_template("page.html")
        .render(
            run=run,
            cell_total=cells.height,
            case_total=cells.n_unique(["case", "dtype"]),
            any_checked=cells.filter(status="ok")["checked"].any(),
            machines=machines,
            looks=looks,
            problems=problems(run, cells),
            programs=programs(cells),
            headlines=headlines(cells),
            contrast=contrast,
            backends=backends_table(run),
            regions=_regions(cells),
            table=table_data(run, cells),
            **charts,
        )
    )


def _regions(cells: pl.DataFrame) -> Table | None:
    counts = {
        "bytes": "effective",
        "naive_bytes": "naive",
        "unfused_bytes": "unfused",
        "temp_bytes": "temporaries, reused",
        "temp_bytes_no_reuse": "without reuse",
    }
    regions = cells.filter(pl.col("naive_bytes").is_not_null(), op="region", status="ok")
    # A backend that fuses steps has fewer temporaries than the others.
    distinct = regions.group_by("case", "dtype", *counts, maintain_order=True).agg(
        pl.col("backend").unique(maintain_order=True).str.join(", ")
    )
    rows = [
        (case, dtype, backends, *map(units.size, sizes))
        for case, dtype, *sizes, backends in distinct.rows()
    ]
    header = ("region", "dtype", "backends", *counts.values())
    return Table("Regions: bytes and temporaries", header, rows) if rows else None


def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("orchestrator.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(
        ratio=units.ratio,
        significant=units.significant,
        percent=units.percent,
        size=units.size,
        duration=units.duration,
        counted=units.counted,
        cell_count=cell_count,
        command=shlex.join,
    )
    return environment
