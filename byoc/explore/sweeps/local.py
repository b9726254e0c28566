"""Do tasks in worker processes on this machine."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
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
    workers = [Worker(workload) for _ in range(min(jobs, len(tasks)))]
    idle: SimpleQueue[Worker] = SimpleQueue()
    events: SimpleQueue[tuple[Task, str | Future[Outcome]]] = SimpleQueue()

    def tell(task: Task, event: str | Future[Outcome]) -> None:
        events.put((task, event))

    def run(task: Task) -> Outcome:
        worker = idle.get()
        try:
            return worker.run(task, partial(tell, task))
        finally:
            idle.put(worker)

    pool, running, remaining = ThreadPoolExecutor(len(workers)), dict[Task, str](), len(tasks)
    try:
        for worker in workers:
            idle.put(worker)
        for task in tasks:
            pool.submit(run, task).add_done_callback(partial(tell, task))
        while remaining:
            task, event = events.get()
            if isinstance(event, str):
                running[task] = f"{task.label}: {_ending(event)}"
                on_status("; ".join(running.values()))
            else:
                running.pop(task, None)
                remaining -= 1
                yield task, event.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.close()
