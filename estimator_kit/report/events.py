"""TensorBoard's event files."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from estimator_kit import files
from estimator_kit.compat import tf, tf1
from estimator_kit.compat.workarounds import event_writer
from estimator_kit.inputs.formats.images import encode_png
from estimator_kit.metrics import drawing
from estimator_kit.metrics.base import Gallery, Section


class Events:
    """Writes summaries to a new event file in a folder."""

    def __init__(self, folder: str) -> None:
        self._writer = event_writer(folder, ".kit")

    def restart_after(self, step: int) -> None:
        """Makes TensorBoard drop the points that a killed run wrote after its last checkpoint."""
        self._writer.add_session_log(tf1.SessionLog(status=tf1.SessionLog.START), step + 1)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        summary = tf1.Summary(value=[tf1.Summary.Value(tag=name, simple_value=value) for name, value in values.items()])
        self._writer.add_summary(summary, step)

    def galleries(self, step: int, sections: Sequence[Section]) -> None:
        """Writes each gallery among `sections` as one image grid."""
        for section in sections:
            if isinstance(section, Gallery) and section.pictures:
                sheet = drawing.sheet([pixels for _, pixels in section.pictures], columns=4)
                height, width, _ = sheet.shape
                image = tf1.Summary.Image(height=height, width=width, encoded_image_string=encode_png(sheet))
                tag = section.title.partition(" (")[0]
                self._writer.add_summary(tf1.Summary(value=[tf1.Summary.Value(tag=tag, image=image)]), step)

    def hyperparameters(self, name: str, settings: Mapping[str, Any]) -> None:
        """Writes one row of TensorBoard's HParams table."""
        from tensorboard.plugins.hparams import summary_v2  # needed only here

        simple = {
            key: value if isinstance(value, int | float) else files.printable(str(value))
            for key, value in settings.items()
        }
        self._writer.add_summary(summary_v2.hparams_pb(simple, trial_id=files.printable(name)).SerializeToString())

    def flush(self) -> None:
        with contextlib.suppress(tf.errors.OpError):  # the events stay in memory for the next flush
            self._writer.flush()

    def close(self) -> None:
        with contextlib.suppress(tf.errors.OpError):
            self._writer.close()


def read_scalars(folder: str) -> dict[str, dict[int, float]]:
    """Returns each tag's values by step. Where a resumed run repeated a step, the later value is kept."""
    curves: dict[str, dict[int, float]] = {}
    for name in files.names_in(folder):
        if name.endswith(".kit"):
            with contextlib.suppress(tf.errors.DataLossError):  # a killed run's file may end in half a record
                for event in tf1.train.summary_iterator(os.path.join(folder, name)):
                    for value in event.summary.value:
                        if value.HasField("simple_value"):
                            curves.setdefault(value.tag, {})[event.step] = value.simple_value
    return {tag: dict(sorted(curve.items())) for tag, curve in curves.items()}
