"""A run's curves as one inline SVG."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

Curve = Mapping[int, float]
_STYLES: dict[str, Any] = {"training": {"color": "#9aa5b1"}, "evaluation": {"color": "#1769aa", "marker": "."}}


def draw(panels: Mapping[str, Mapping[str, Curve]], best_step: int | None, decay_steps: Sequence[int]) -> str:
    """Returns an SVG with one panel for each title in `panels`, and marks the best step and the plateau decays.

    Each panel has a curve named `training`, one named `evaluation`, or both.
    """
    import matplotlib  # slow to import, and needed only as a run ends
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"svg.fonttype": "none", "text.parse_math": False, "font.size": 9}):
        columns = 4 if len(panels) == 4 else 3
        rows = -(-len(panels) // columns)
        figure = Figure((10.5, 2.7 * rows + 0.3))
        figure.subplots_adjust(0.06, 0.45 / figure.get_figheight(), 0.99, 1 - 0.6 / figure.get_figheight(), 0.3, 0.45)
        for position, (title, curves) in enumerate(panels.items(), 1):
            first = next(iter(figure.axes), None)
            axes = figure.add_subplot(rows, columns, position, title=title, xlabel="step", sharex=first)
            axes.spines[["top", "right"]].set_visible(False)
            for name, curve in curves.items():
                axes.plot(list(curve), list(curve.values()), label=name, **_STYLES[name])
            for step in decay_steps:
                axes.axvline(step, color="#d9822b", linestyle=":", label="plateau decay")
            if best_step is not None:
                axes.axvline(best_step, color="#2e9e5b", linestyle="--", linewidth=1, label="best checkpoint")
        legend = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
        figure.legend(legend.values(), legend, loc="upper left", ncols=4, frameon=False)
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
    return "<svg" + text.getvalue().partition("<svg")[2]
