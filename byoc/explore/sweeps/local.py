"""Do tasks in worker processes on this machine."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from functools import partial
from queue import SimpleQueue

from byoc.explore.sweeps.tasks import Outcome, Task
from byoc.explore.sweeps.worker import Worker
from byoc.explore.sweeps.workload import Workload

_LONGEST_STATUS = 30


def _ending(status: str) -> str:
    """Several share a line, and a status changes at its end."""
    return status if len(status) <= _LONGEST_STATUS else f"...{status[-_LONGEST_STATUS:].rpartition(', ')[2]}"


def run_locally(
    workload: Workload, tasks: Sequence[Task], jobs: int, on_status: Callable[[str], None]
) -> Generator[tuple[Task, Outcome]]:
    """Outcomes as they arrive. Closing the generator ends the processes."""
    waiting = deque(tasks)
    events: SimpleQueue[tuple[Task, Outcome | str | BaseException]] = SimpleQueue()

    def tell(task: Task, event: Outcome | str | BaseException) -> None:
        events.put((task, event))

    def drive(worker: Worker) -> None:
        while True:
            try:
                task = waiting.popleft()
            except IndexError:
                return
            try:
                tell(task, worker.run(task, partial(tell, task)))
            except BaseException as error:
                tell(task, error)

    workers = [Worker(workload) for _ in range(min(jobs, len(tasks)))]
    running: dict[Task, str] = {}
    remaining = len(tasks)
    try:
        for worker in workers:
            threading.Thread(target=drive, args=[worker], daemon=True).start()
        while remaining:
            task, event = events.get()
            if isinstance(event, BaseException):
                raise event
            if isinstance(event, str):
                running[task] = f"{task.label}: {_ending(event)}"
                on_status("; ".join(running.values()))
            else:
                running.pop(task, None)
                remaining -= 1
                yield task, event
    finally:
        waiting.clear()
        for worker in workers:
            worker.close()
