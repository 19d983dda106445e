"""`report.html`: a self-contained page about a run. Users' text is escaped."""

import base64
import os
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np

from estimator_kit import files
from estimator_kit.config import paths, yaml_text
from estimator_kit.inputs.formats.images import encode_png
from estimator_kit.metrics.base import Gallery, Section
from estimator_kit.report import charts, terminal, warm_starts
from estimator_kit.report.events import read_scalars
from estimator_kit.run_dir.directory import RunDir
from estimator_kit.run_dir.records import Decision, EvalRecord, Monitor

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2933; max-width: 1040px; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.6em; font-size: 1.15em } svg { width: 100%; height: auto }
table { border-collapse: collapse }
td, th { padding: .15em 1.4em .15em 0; text-align: left; vertical-align: top; white-space: pre-line;
         border-bottom: 1px solid #e4e7eb }
figure { display: inline-block; width: min-content; margin: 0 14px 10px 0; vertical-align: top }
figcaption { font-size: 12px; overflow-wrap: anywhere; white-space: pre-line }
figure img { min-width: 156px } pre { background: #f5f7fa; padding: 1em; overflow-x: auto }
"""
_MAX_METRICS = 5


def save_details(run: RunDir, step: int, sections: Sequence[Section]) -> None:
    """Saves a checkpoint's tables and pictures for the page, which another process may write."""
    if sections:
        files.retried(files.write_json)(run / f"details/{step}.json", list(map(_as_json, sections)))


def _as_json(section: Section) -> dict[str, Any]:
    if not isinstance(section, Gallery):
        rows = [[cell.item() if isinstance(cell, np.generic) else cell for cell in row] for row in section.rows]
        return vars(section) | {"columns": list(map(str, section.columns)), "rows": rows}
    pictures = [(caption, base64.b64encode(encode_png(pixels)).decode()) for caption, pixels in section.pictures]
    return {"title": section.title, "pictures": pictures}


@files.retried
def write_page(run: RunDir, best: EvalRecord | None, monitor: Monitor, decays: Sequence[Decision]) -> None:
    """Writes `report.html` for `run`, with its `best` evaluation by `monitor` and its plateau `decays`."""
    title = escape(os.path.basename(run.path))
    parts = [f"<h1>{title}</h1>"]
    if best:
        scored = f"{best.examples:,} examples" if best.examples else "the examples"
        parts.append(
            f"<p>The best checkpoint by {escape(monitor.name)} is step {best.step}, "
            f"on {scored} of '{escape(best.split)}'.</p>"
        )
        parts.append(_table(["metric", "value"], best.metrics.items()))
    if panels := _panels(run, monitor):
        parts += ["<h2>Curves</h2>", charts.draw(panels, best.step if best else None, [decay.step for decay in decays])]
    if decays:
        rows = [(each.step, each.multiplier, each.reason) for each in decays]
        parts += ["<h2>Plateau decay</h2>", _table(["step", "multiplier", "reason"], rows)]
    for step, path in list(run.steps_in("details").items())[-1:]:
        parts += [_section(section, step) for section in files.read_json(path)]
    if report := files.read_mapping(run / "warm_start.json"):
        report["source"] = " and ".join(paths.without_folders(report["source"].split(" and ")))
        parts += ["<h2>Warm start</h2>", f"<pre>{escape(warm_starts.describe(report))}</pre>"]
    config = yaml_text.dump(paths.without_folders(yaml_text.parse(files.read_bytes(run.config_file), "config", [])))
    parts += ["<h2>Config</h2>", f"<pre>{escape(config)}</pre>"]
    parts.append(_table(["package", "version"], run.manifest()["versions"].items()))
    head = f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>'
    files.write(run / "report.html", files.printable("\n".join([head, *parts, "</html>\n"])))


def _panels(run: RunDir, monitor: Monitor) -> dict[str, dict[str, charts.Curve]]:
    records, logged = run.eval_records(), read_scalars(run.path)
    overall = [name for record in records[:1] for name in record.metrics if "/" not in name]
    names = list(dict.fromkeys(["loss", monitor.name, *overall]))[:_MAX_METRICS]
    panels: dict[str, dict[str, charts.Curve]] = {}
    for name in [*names, "learning_rate"]:
        scored = {record.step: record.metrics[name] for record in records if name in record.metrics}
        for kind, curve in [("training", logged.get(name)), ("evaluation", scored)]:
            if curve:
                panels.setdefault(name, {})[kind] = curve
    return panels


def _section(section: dict[str, Any], step: int) -> str:
    heading = f"<h2>{escape(section['title'])}, step {step}</h2>"
    if "rows" in section:
        return heading + _table(section["columns"], section["rows"]) if section["rows"] else ""
    figures = [
        '<figure><img alt="" '
        f'src="data:image/png;base64,{escape(png)}"><figcaption>{_text(caption)}</figcaption></figure>'
        for caption, png in section["pictures"]
    ]
    return heading + "".join(figures) if figures else ""


def _table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def line(cells: Iterable[Any], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{_text(terminal.number(cell))}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{line(columns, 'th')}{''.join(line(row, 'td') for row in rows)}</table>"


def _text(text: str) -> str:
    return escape(paths.without_local_folders(text))
