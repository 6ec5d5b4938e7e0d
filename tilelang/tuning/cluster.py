"""The same tasks on a Dask cluster."""

import pickle
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from tilelang.errors import ArgumentError
from tilelang.tuning.outcomes import Outcome, Status
from tilelang.tuning.processes import ATTEMPTS, Child, Task, died
from tilelang.tuning.store import compiler_version

_CONNECT_SECONDS = 10
_LONGEST_WITHOUT_WORKERS = 60
_this_thread = threading.local()


class Cluster:
    def __init__(self, address: str, timeout: float) -> None:
        try:
            import distributed
        except ImportError:
            raise ArgumentError("a scheduler needs Dask; install this project with its [cluster] extra") from None
        self._distributed, self._address, self._timeout = distributed, address, timeout
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ArgumentError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        try:
            self._require_workers()
            self._client.run(_require_version, compiler_version())
        except Exception as error:
            self.close()
            problem = f"the workers at {address} need this version of tilelang installed: {error}"
            raise error if isinstance(error, ArgumentError) else ArgumentError(problem) from None

    def close(self) -> None:
        self._client.close()

    def results(self, tasks: Sequence[Task], deadline: float) -> Iterator[tuple[int, Any]]:
        """Each task's number and result, as they come. Those not done by `deadline` are given up."""
        pending = {
            # As bytes, since Dask would search the IR for futures.
            self._client.submit(_carry_out, pickle.dumps(task), self._timeout, compiler_version(), pure=False): number
            for number, task in enumerate(tasks)
        }
        try:
            while pending and time.monotonic() < deadline:
                try:
                    done = self._distributed.wait(list(pending), timeout=1, return_when="FIRST_COMPLETED").done
                except TimeoutError:
                    self._require_workers()
                    continue
                for future in done:
                    if (result := self._result(future)) is not None:
                        yield pending.pop(future), result
        except (OSError, self._distributed.client.CancelledError) as error:
            raise ArgumentError(f"lost the scheduler at {self._address} ({error}); run again to resume") from None
        finally:
            with suppress(OSError):
                self._client.cancel(list(pending))

    def _result(self, future: Any) -> Any:
        """None if its worker died with the result, so that Dask is computing it again."""
        try:
            return future.result(timeout=self._timeout)
        except self._distributed.KilledWorker:
            return Outcome(Status.CRASHED, "it killed several workers")
        except TimeoutError:
            return None

    def _require_workers(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=_LONGEST_WITHOUT_WORKERS)
        except TimeoutError:
            raise ArgumentError(f"{self._address} has no workers; start some with `dask worker`") from None


def _require_version(version: str) -> None:
    if version != compiler_version():
        raise ArgumentError(f"a worker has another version of tilelang ({compiler_version()}, not {version})")


def _carry_out(pickled: bytes, timeout: float, version: str) -> Any:
    """On a worker. Each of its threads keeps a child, since a thread that hangs could never be ended."""
    _require_version(version)
    for _ in range(ATTEMPTS):
        child = getattr(_this_thread, "child", None)
        if child is None or not child.alive:
            child = _this_thread.child = Child.spawned()
        child.send(*pickle.loads(pickled), timeout)  # type: ignore[call-arg]
        result = child.receive(timeout)
        if not died(child, result):
            break
    return result
