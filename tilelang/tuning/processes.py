"""Child processes that carry out tasks, so that one that hangs or crashes costs nothing but itself."""

import contextlib
import os
import signal
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, TypeAlias

from tilelang.tuning.jobs import failure
from tilelang.tuning.outcomes import Outcome, Status

Task: TypeAlias = tuple[Callable[[Any], Any], Any]
"""A function and its argument."""
ATTEMPTS = 2
"""A task whose process dies gets a second one, since something else may have killed the first."""


def attempt(task: Task) -> Any:
    function, argument = task
    try:
        return function(argument)
    except (Exception, SystemExit) as error:
        return failure(error)


def serve(connection: Connection, inherited: Sequence[Callable[[Any], Any]] = ()) -> None:
    """The life of a child. A function that cannot be pickled is named by its place in `inherited`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # the system then ends it even within native code, or as an orphan
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # its thread pool does not survive a fork
    with contextlib.suppress(EOFError, OSError):
        while True:
            function, argument, timeout = connection.recv()
            signal.setitimer(signal.ITIMER_REAL, timeout)
            result = attempt((inherited[function] if isinstance(function, int) else function, argument))
            signal.setitimer(signal.ITIMER_REAL, 0)
            sys.stdout.flush()
            connection.send(result)


class Child:
    def __init__(self, pid: int, connection: Connection) -> None:
        self._pid, self.connection = pid, connection
        self.alive = True

    @classmethod
    def forked(cls, inherited: Sequence[Callable[[Any], Any]], siblings: Sequence["Child"]) -> "Child":
        """A copy of this process, which has the user's functions wherever they were defined."""
        ours, theirs = Pipe()
        sys.stdout.flush()
        sys.stderr.flush()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about other threads, which the child never needs
            pid = os.fork()
        if pid == 0:
            try:
                for connection in (ours, *(sibling.connection for sibling in siblings)):
                    connection.close()
                serve(theirs, inherited)
            finally:
                os._exit(0)
        theirs.close()
        return cls(pid, ours)

    @classmethod
    def spawned(cls) -> "Child":
        """A fresh interpreter, for a parent with threads and sockets that a copy must not share."""
        ours, theirs = Pipe()
        os.set_inheritable(theirs.fileno(), True)
        program = (
            f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as m; m.serve(m.Connection({theirs.fileno()}))"
        )
        pid = os.posix_spawn(sys.executable, [sys.executable, "-c", program], os.environ)
        theirs.close()
        return cls(pid, ours)

    def send(self, function: Callable[[Any], Any] | int, argument: Any, timeout: float) -> None:
        with contextlib.suppress(OSError):  # it has died, as `receive` will say
            self.connection.send((function, argument, timeout))

    def receive(self, timeout: float) -> Any:
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            code = self.stop()
        if code == -signal.SIGALRM:
            return Outcome(Status.TIMED_OUT, f"no result within {timeout:g} s")
        return Outcome(Status.CRASHED, f"exit status {code}" if code >= 0 else signal.strsignal(-code) or "killed")

    def stop(self) -> int:
        self.alive = False
        self.connection.close()
        os.kill(self._pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])


def died(child: Child, result: Any) -> bool:
    return not child.alive and result.status is Status.CRASHED


class Processes:
    """Up to `count` children on this machine. Where there is no fork, tasks run in this process, with no time limit."""

    def __init__(self, count: int, timeout: float, inherited: Sequence[Callable[[Any], Any]] = ()) -> None:
        self._count, self._timeout, self._inherited = count, timeout, list(inherited)
        self._children: list[Child] = []

    def close(self) -> None:
        while self._children:
            self._children.pop().stop()

    def results(self, tasks: Sequence[Task], deadline: float) -> Iterator[tuple[int, Any]]:
        """Each task's number and result, as they come. No task is started after `deadline`."""
        if not hasattr(os, "fork"):
            yield from ((number, attempt(task)) for number, task in enumerate(tasks) if time.monotonic() < deadline)
            return
        waiting = deque((number, 1) for number in range(len(tasks)))
        busy: dict[Child, tuple[int, int]] = {}
        while busy or (waiting and time.monotonic() < deadline):
            while waiting and len(busy) < self._count and time.monotonic() < deadline:
                child = next((each for each in self._children if each not in busy), None) or self._new_child()
                busy[child] = waiting.popleft()
                function, argument = tasks[busy[child][0]]
                named = self._inherited.index(function) if function in self._inherited else function
                child.send(named, argument, self._timeout)
            ready = wait([child.connection for child in busy]) if busy else []
            for child in [each for each in busy if each.connection in ready]:
                (number, attempts), result = busy.pop(child), child.receive(self._timeout)
                if not child.alive:
                    self._children.remove(child)
                if died(child, result) and attempts < ATTEMPTS:
                    waiting.appendleft((number, attempts + 1))
                else:
                    yield number, result

    def _new_child(self) -> Child:
        self._children.append(Child.forked(self._inherited, self._children))
        return self._children[-1]
