"""Do tasks in worker processes on this machine."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue

from byoc.explore.sweeps.tasks import Outcome, Task
from byoc.explore.sweeps.worker import worker_pool
from byoc.explore.sweeps.workload import Workload

_LONGEST_STATUS = 30


def _ending(status: str) -> str:
    """The end of a long status, which is the part that changes. Several statuses share one line."""
    return status if len(status) <= _LONGEST_STATUS else f"...{status[-_LONGEST_STATUS:].rpartition(', ')[2]}"


def run_locally(
    workload: Workload, tasks: Sequence[Task], jobs: int, on_status: Callable[[str], None]
) -> Generator[tuple[Task, Outcome]]:
    """Outcomes as they arrive. Closing the generator ends the processes."""
    events: SimpleQueue[tuple[Task, str | Future[Outcome]]] = SimpleQueue()

    def tell(task: Task, event: str | Future[Outcome]) -> None:
        events.put((task, event))

    running, remaining = dict[Task, str](), len(tasks)
    with worker_pool(min(jobs, len(tasks)), workload) as submit:
        for task in tasks:
            submit(task, partial(tell, task)).add_done_callback(partial(tell, task))
        while remaining:
            task, event = events.get()
            if isinstance(event, str):
                running[task] = f"{task.label}: {_ending(event)}"
                on_status("; ".join(running.values()))
            else:
                running.pop(task, None)
                remaining -= 1
                yield task, event.result()
