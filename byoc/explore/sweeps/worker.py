"""A process that does tasks one at a time, so that a crash costs one point and no more.

It is a new interpreter rather than one of `multiprocessing`, which cannot serve here: its fork is unsafe
beside threads, its spawn runs the user's script again, and Dask's workers may start neither.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from typing import Any

import cloudpickle

from byoc.explore.sweeps.tasks import Outcome, TaskRunner

# Native libraries cannot be unloaded, so only a new process gives their memory back.
_TASKS_PER_PROCESS = 500
# On a cluster nobody else ends the process of a client that was killed.
_IDLE_SECONDS = 600


class Worker:
    """The parent's side. It starts a process when it has none.

    In that process, `runner(workload)` does the tasks, as a `TaskRunner` does those of a sweep.
    """

    def __init__(self, workload: object, runner: Callable[[Any], Any] = TaskRunner) -> None:
        self._setup = runner, workload
        self._process: subprocess.Popen[bytes] | None = None
        self._tasks_done = 0
        self._closed = False
        self._lock = threading.Lock()

    def run(self, task: object, on_progress: Callable[[str], None]) -> Any:
        """What the runner gives for a task, or a failed `Outcome` if its process ended."""
        if self._process and (self._tasks_done >= _TASKS_PER_PROCESS or self._process.poll() is not None):
            self._stop()
        try:
            if self._process is None:
                self._start()
            self._tasks_done += 1
            self._connection.send_bytes(cloudpickle.dumps(task))
            while isinstance(message := self._connection.recv(), str):
                on_progress(message)
        except (EOFError, ConnectionError):
            status = self._stop(grace=1)
            cause = f"by {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
            return Outcome("failed", f"the process that ran it ended {cause}")
        return message

    def close(self) -> None:
        """Ends the process, in mid-task too. Any thread may call it."""
        self._closed = True
        self._stop()

    def _start(self) -> None:
        with self._lock:
            if self._closed:
                raise EOFError
            self._connection, theirs = Pipe()
            with theirs:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"],
                    stdin=subprocess.PIPE,
                    # What a target prints must not reach the results on standard output.
                    stdout=2,
                    pass_fds=[theirs.fileno()],
                    env={
                        "OPENBLAS_NUM_THREADS": "1",
                        **os.environ,
                        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
                    },
                    process_group=0,
                )
            self._tasks_done = 0
        self._connection.send(self._setup)

    def _stop(self, grace: float = 0) -> int:
        """Ends the process with the compilers that it started, and gives its exit status."""
        with self._lock:
            process, self._process = self._process, None
        if process is None:
            return 0
        with process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(grace)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        return process.returncode


@contextmanager
def worker_pool(
    size: int, workload: object, runner: Callable[[Any], Any] = TaskRunner
) -> Iterator[Callable[[object, Callable[[str], None]], Future[Any]]]:
    """Gives a function that queues a task for the next idle worker. The processes end with the block."""
    workers, idle = [Worker(workload, runner) for _ in range(size)], SimpleQueue[Worker]()
    for worker in workers:
        idle.put(worker)

    def run(task: object, on_progress: Callable[[str], None]) -> Any:
        worker = idle.get()
        try:
            return worker.run(task, on_progress)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(size)
    try:
        yield lambda task, on_progress: threads.submit(run, task, on_progress)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.close()


def serve(descriptor: int) -> None:
    """The process's side."""
    # Standard input closes when the parent dies, however it dies.
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def end_with_parent() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=end_with_parent, daemon=True).start()
    # Its group is in a terminal's background, where printing could stop it.
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    os.set_inheritable(descriptor, False)
    with Connection(descriptor) as connection, suppress(EOFError, ConnectionError):
        make_runner, workload = connection.recv()
        runner = make_runner(workload)
        while connection.poll(_IDLE_SECONDS):
            outcome = runner.run(connection.recv_bytes(), connection.send)
            sys.stdout.flush()
            connection.send(outcome)
