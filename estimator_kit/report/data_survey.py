"""Formats what `inspect` found in the data."""

from typing import Any

from estimator_kit.errors import listing
from estimator_kit.report import terminal


def describe(data: dict[str, Any]) -> str:
    """Returns tables of the splits' fields and class shares, and lines on duplicates and unused files."""
    if not (splits := data["splits"]):
        return "The examples could not be listed."
    counts = ", ".join(f"{each['examples']:,} in {split}" for split, each in splits.items())
    rows = [
        [split, name, _shape(field), field.get("min", ""), field.get("max", "")]
        for split, each in splits.items()
        for name, field in each["fields"].items()
    ]
    parts = [terminal.table(f"Examples: {counts}", ["split", "field", "shape", "min", "max"], rows)]
    shares = {split: each["class_shares"] for split, each in splits.items() if each["class_shares"]}
    if shares:
        labels = next(iter(shares.values()))
        rows = [[label, *(f"{own[label]:.1%}" for own in shares.values())] for label in labels]
        parts.append(terminal.table("Class shares", ["class", *shares], rows))
    parts.append(f"Duplicates across splits: {data['duplicates']['count']:,}")
    for pair in data["duplicates"]["pairs"]:
        parts.append("  " + " = ".join(f"{name} ({split})" for split, name in pair.items()))
    parts.append(f"Unused files: {sum(map(len, data['unused'].values())):,}")
    parts += [f"  {len(paths):,} {reason}: {listing(paths)}" for reason, paths in data["unused"].items()]
    return "\n".join([*parts, f"Bad examples: {len(data['bad']):,}"])


def _shape(field: dict[str, Any]) -> str:
    sizes = zip(field["min_shape"], field["max_shape"], strict=True)
    return " x ".join(str(low) if low == high else f"{low}..{high}" for low, high in sizes)
