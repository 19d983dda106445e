"""TensorBoard's event files."""

from collections.abc import Mapping

from estimator_kit.compat import tf, tf1


class Events:
    def __init__(self, folder: str) -> None:
        with tf.Graph().as_default():  # this writer refuses to be made in eager mode
            self._writer = tf1.summary.FileWriter(folder, flush_secs=10, filename_suffix=".kit")

    def restart_after(self, step: int) -> None:
        """Makes TensorBoard drop the points that a killed run wrote after its last checkpoint."""
        self._writer.add_session_log(tf1.SessionLog(status=tf1.SessionLog.START), step + 1)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        summary = tf1.Summary(value=[tf1.Summary.Value(tag=name, simple_value=value) for name, value in values.items()])
        self._writer.add_summary(summary, step)

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
