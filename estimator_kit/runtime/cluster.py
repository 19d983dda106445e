"""This process's role in a `TF_CONFIG` cluster, and checks that its peers are alive."""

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
    """The addresses of all tasks by job, and this task's role and index. The default is a single chief."""

    jobs: dict[str, list[str]] = field(default_factory=dict)
    role: str = "chief"
    index: int = 0

    @classmethod
    def from_environment(cls) -> "Cluster":
        """Reads and validates `TF_CONFIG`."""
        text = os.environ.get("TF_CONFIG") or "{}"
        try:
            tf_config = json.loads(text)
            if not tf_config.get("cluster"):
                return cls(role="evaluator") if tf_config.get("task", {}).get("type") == "evaluator" else cls()
            cluster = cls(dict(tf_config["cluster"]), tf_config["task"]["type"], int(tf_config["task"].get("index", 0)))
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

    @contextlib.contextmanager
    def announced(self) -> Iterator[None]:
        """Listens on the port of a cluster's only trainer, so that an evaluator can tell that it is alive.

        Connections are closed unread. With several trainers, TensorFlow's servers listen on these ports instead.
        """
        with contextlib.ExitStack() as stack:
            if len(self.trainers) == 1:
                try:
                    stack.enter_context(_listening(self.trainers[0]))
                except (OSError, ValueError) as error:
                    problem = f"TF_CONFIG: cannot listen at {self.trainers[0]}, where an evaluator looks: {error}."
                    if "evaluator" in self.jobs:
                        raise UserError(problem) from None
                    log.warning("%s", problem)
            yield

    def wait_for_chief(self) -> None:
        """Waits until the chief's port is open, which means that it has prepared the run directory."""
        log.info("Waiting for the chief at %s.", self.trainers[0])
        deadline = time.monotonic() + START_SECONDS
        while not _is_reachable(self.trainers[0]):
            if time.monotonic() > deadline:
                raise KitError(f"The chief at {self.trainers[0]} has not started in {START_SECONDS:.0f} s.")
            time.sleep(0.2)

    @contextlib.contextmanager
    def watched(
        self,
        timeout: float,
        finished: Callable[[], bool],
        broken: Callable[[], bool] = lambda: False,
        peers: list[str] | None = None,
    ) -> Iterator[None]:
        """Exits the process if a peer disappears inside the block. TensorFlow would hang in native code.

        Args:
            timeout: The seconds for which a peer may be unreachable.
            finished: Whether the run is done, after which peers may exit.
            broken: Whether the session has failed, which also exits the process.
            peers: The addresses to watch; by default all trainers.
        """
        stopped = threading.Event()

        def watch() -> None:
            deadlines = dict.fromkeys(peers or self.trainers, time.monotonic() + START_SECONDS)
            while not stopped.wait(1):
                deadlines |= {peer: time.monotonic() + timeout for peer in deadlines if _is_reachable(peer)}
                lost = [peer for peer, deadline in deadlines.items() if time.monotonic() > deadline]
                if (lost or broken()) and not (stopped.wait(1) or finished()):
                    problem = f"The task at {lost[0]} is gone" if lost else "The connection to another task broke"
                    log.error("%s. Restart all tasks to resume.", problem)
                    logging.shutdown()
                    os._exit(1)

        if self.trainers:
            threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            stopped.set()


@contextlib.contextmanager
def _listening(address: str) -> Iterator[None]:
    """Accepts and closes connections inside the block: on loopback for a loopback host, else on all interfaces."""
    host, port = _host_and_port(address)
    if host in ("localhost", "127.0.0.1"):
        server = socket.create_server((host, port))
    elif socket.has_dualstack_ipv6():
        server = socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
    else:
        server = socket.create_server(("", port))
    server.settimeout(0.2)
    stopped = threading.Event()

    def accept() -> None:
        while not stopped.is_set():
            with contextlib.suppress(OSError):
                server.accept()[0].close()

    thread = threading.Thread(target=accept, daemon=True)
    thread.start()
    with server:
        try:
            yield
        finally:
            stopped.set()
            thread.join()


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def _is_reachable(address: str) -> bool:
    try:
        socket.create_connection(_host_and_port(address), timeout=3).close()
    except OSError:
        return False
    return True
