"""An evaluation, as a table for the terminal."""

from estimator_kit.report import terminal
from estimator_kit.run_dir.records import EvalRecord, Monitor


def describe(record: EvalRecord, best: EvalRecord | None = None, monitor: Monitor | None = None) -> str:
    """Returns a table of `record`'s metrics, next to those of the `best` earlier record by `monitor`, if given."""
    title = f"Step {record.step} on '{record.split}'"
    if record.examples is not None:
        title += f", {record.examples:,} examples"
    if record.capped:
        title += " (only a part: capped by evaluation.max_batches)"
    if not (best and monitor):
        return terminal.table(title, ["metric", "value"], record.metrics.items())
    if monitor.improves(record, best):
        title += f": the best {monitor.name} so far"
    rows = [(name, value, best.metrics.get(name, "")) for name, value in record.metrics.items()]
    return terminal.table(title, ["metric", "value", f"best before (step {best.step})"], rows)
