"""This process's place in a `TF_CONFIG` cluster, and a watch on its peers."""

import contextlib
import json
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from estimator_kit.errors import KitError, UserError

log = logging.getLogger(__name__)
START_SECONDS = 1800.0
"""How long a task waits for another to start."""


@dataclass(frozen=True)
class Cluster:
    """Without `TF_CONFIG`, a cluster of one chief."""

    jobs: dict[str, list[str]] = field(default_factory=dict)
    role: str = "chief"
    index: int = 0

    @classmethod
    def from_environment(cls) -> "Cluster":
        text = os.environ.get("TF_CONFIG") or "{}"
        try:
            given = json.loads(text)
            if not given.get("cluster"):
                return cls()
            cluster = cls(dict(given["cluster"]), given["task"]["type"], int(given["task"].get("index", 0)))
            if cluster.role != "evaluator":
                cluster.jobs[cluster.role][cluster.index]
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(
                f"TF_CONFIG must be JSON with a 'cluster' and a 'task' that is in it ({error!r}): {text}"
            ) from None
        if unknown := cluster.jobs.keys() - {"chief", "worker", "evaluator"}:
            raise UserError(
                f"TF_CONFIG: training is synchronous, with chief, worker and evaluator tasks; remove '{min(unknown)}'."
            )
        return cluster

    @property
    def trainers(self) -> list[str]:
        """The addresses of the tasks that train, the chief's first."""
        return [*self.jobs.get("chief", ()), *self.jobs.get("worker", ())]

    @property
    def is_chief(self) -> bool:
        return self.role == "chief" or (self.role, self.index, "chief" in self.jobs) == ("worker", 0, False)

    def wait_for_chief(self) -> None:
        """The chief opens its port once it has put the run directory in order."""
        log.info("Waiting for the chief at %s.", self.trainers[0])
        deadline = time.monotonic() + START_SECONDS
        while not _answers(self.trainers[0]):
            if time.monotonic() > deadline:
                raise KitError(f"The chief at {self.trainers[0]} has not started in {START_SECONDS:.0f} s.")
            time.sleep(0.2)

    @contextlib.contextmanager
    def watched(
        self,
        timeout: float,
        finished: Callable[[], bool],
        broken: Callable[[], bool] = bool,
        peers: list[str] | None = None,
    ) -> Iterator[None]:
        """Ends the process if a trainer vanishes before the run has `finished`, or the session is `broken`.

        TensorFlow would wait for it for ever, in native code that no exception can reach.
        """
        over = threading.Event()

        def watch() -> None:
            deadlines = dict.fromkeys(peers or self.trainers, time.monotonic() + START_SECONDS)
            while not over.wait(1):
                deadlines |= {peer: time.monotonic() + timeout for peer in deadlines if _answers(peer)}
                lost = [
                    f"The task at {peer} is gone" for peer, deadline in deadlines.items() if time.monotonic() > deadline
                ]
                if (lost or broken()) and not (over.wait(1) or finished()):
                    log.error(
                        "%s. Restart all tasks to resume.", lost[0] if lost else "The connection to another task broke"
                    )
                    logging.shutdown()
                    os._exit(1)

        if self.trainers[1:]:
            threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            over.set()


def _answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=3).close()
    except OSError:
        return False
    return True
