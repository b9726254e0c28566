"""Do tasks on a Dask cluster, whose workers share no disk with the client."""

import itertools
import secrets
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from byoc.backend import Target
from byoc.errors import InputError, ToolError
from byoc.explore.sweeps.tasks import Outcome, Task, create_targets
from byoc.explore.sweeps.worker import Worker
from byoc.explore.sweeps.workload import Workload
from byoc.files import is_installed, shipped
from byoc.plugins.source_files import source_files

MOST_BYTES = 256 << 20
_MOST_SUBMITTED = 2000
_CONNECT_SECONDS = 10


def files_to_send(
    workload: Workload, classes: Sequence[type[Target]], tasks: Iterable[Task]
) -> dict[str, tuple[bytes, int]]:
    """The content and the mode of each of the user's files that the tasks' targets name."""
    paths: dict[Path, None] = {}
    for parameters in {repr(task.parameters): task.parameters for task in tasks}.values():
        for packed, target in zip(workload.targets, create_targets(classes, parameters), strict=True):
            paths |= dict.fromkeys(source_files(target) if packed.file else target._input_files())
    files, size = {}, 0
    for path in paths:
        if is_installed(path) or path.is_relative_to(shipped("hw")):
            continue
        size += path.stat().st_size
        if size > MOST_BYTES:
            raise InputError(
                f"a sweep sends at most {MOST_BYTES >> 20} MiB of files to a cluster; {path} passes that"
            )
        files[str(path)] = (path.read_bytes(), path.stat().st_mode & 0o777)
    return files


def run_on_cluster(
    workload: Workload, tasks: Sequence[Task], cluster: Any, on_status: Callable[[str], None]
) -> Generator[tuple[Task, Outcome]]:
    """Outcomes as they arrive. Dask runs the tasks of a lost worker again on another."""
    with ExitStack() as stack:
        client = _connect(cluster, stack)
        sweep = secrets.token_hex(8)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            # Scattered data would die with its worker. The scheduler keeps a task, large or not.
            shared = client.submit(_keep, workload, key=f"byoc-workload-{sweep}")
        waiting = enumerate(tasks)
        submitted: dict[Any, Task] = {}
        finished: SimpleQueue[Any] = SimpleQueue()
        stack.callback(_clean_up, client, submitted, sweep)
        while True:
            for order, task in itertools.islice(waiting, _MOST_SUBMITTED - len(submitted)):
                future = client.submit(
                    _run, sweep, shared, task, key=f"byoc-{sweep}-{order}", priority=-order
                )
                future.add_done_callback(finished.put)
                submitted[future] = task
            if not submitted:
                return
            try:
                future = finished.get(timeout=1)
            except Empty:
                on_status(_status(client))
                continue
            yield submitted.pop(future), _outcome(client, future)


def _connect(cluster: Any, stack: ExitStack) -> Any:
    """A client for an address or a cluster object. One that the caller made stays open."""
    try:
        from distributed import Client
    except ImportError as error:
        raise ToolError('a cluster needs Dask: pip install "dask[distributed]"') from error
    if isinstance(cluster, Client):
        return cluster
    if not str(cluster).strip():
        raise InputError("the cluster's address is empty; give one such as tcp://scheduler:8786")
    try:
        client = Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {cluster}: {error}") from error
    stack.callback(client.close)
    return client


def _require_scheduler(client: Any) -> None:
    if client.status != "running":
        raise ToolError(
            "the Dask scheduler is gone; the finished points are stored, so run the sweep again with --resume"
        )


def _status(client: Any) -> str:
    _require_scheduler(client)
    with suppress(OSError):
        threads = sum(client.nthreads().values())
        return f"on {threads} Dask threads" if threads else "waiting for a Dask worker"
    return "waiting for the Dask scheduler"


def _outcome(client: Any, future: Any) -> Outcome:
    try:
        return future.result()
    except Exception as error:
        _require_scheduler(client)
        return Outcome("refused", f"Dask could not run it: {type(error).__name__}: {error}")


def _clean_up(client: Any, futures: Iterable[Any], sweep: str) -> None:
    if client.status == "running":
        with suppress(OSError):
            client.cancel(list(futures))
            client.run(_close_workers, sweep, on_error="ignore")


# What follows runs on Dask's workers, where each thread drives a process of its own.

_workers: dict[tuple[str, int], Worker] = {}


def _keep(workload: Workload) -> Workload:
    return workload


def _run(sweep: str, workload: Workload, task: Task) -> Outcome:
    worker = _workers.setdefault((sweep, threading.get_ident()), Worker(workload))
    return worker.run(task, lambda status: None)


def _close_workers(sweep: str) -> None:
    for key in [key for key in list(_workers) if key[0] == sweep]:
        _workers.pop(key).close()
