"""From blocks to their results. A plane with context is denoised once, and held until its neighbours are."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

from structnoise_infer.images import Image
from structnoise_infer.jobs.merging import Alone, DenoiseAlone, Merge, Plane, neighbourhood
from structnoise_infer.jobs.monitor import Monitor
from structnoise_infer.jobs.plan import Plan
from structnoise_infer.jobs.pool import Pool, Task
from structnoise_infer.jobs.tasks import Denoise, Part, block_tasks
from structnoise_infer.results.layout import Block

type _Key = tuple[Plane, tuple[tuple[int, int], ...]]
"""A plane, and the ends of a tile's core."""


def denoise_blocks(
    pool: Pool,
    plan: Plan,
    image: Image,
    blocks: Iterable[Block],
    monitor: Monitor,
    samples: range | None = None,
) -> Generator[Part]:
    """Parts that cover each of `blocks` in turn. By default they hold the samples that the settings save."""
    tasks = block_tasks(plan, blocks, range(plan.settings.save_samples) if samples is None else samples)
    if not plan.contexts:
        return pool.map(tasks, image, monitor)
    return run_with_context(pool, list(tasks), lambda task: task, image, monitor)


def run_with_context[T](
    pool: Pool, tasks: Sequence[Denoise], wrap: Callable[[Denoise], Task[T]], image: Image, monitor: Monitor
) -> Generator[T]:
    """The results of `wrap(task)` in order, where each task with context has become a `Merge`.

    A plane is held from the first task that needs it to the last, so tasks should go as `Plan.swept` says.
    Both stages share one `map`: one inside another could wait for memory that the other holds.
    """
    last_use = {key: number for number, task in enumerate(tasks) for key in _needs(task)}
    held: dict[_Key, Alone | None] = {}
    # For each task in the pool: the planes that it denoises alone, or none if its result is the caller's.
    running: deque[list[_Key]] = deque()
    started = finished = 0

    def ready() -> Iterator[Task[Any]]:
        nonlocal started, finished
        while finished < len(tasks):
            task, needs = tasks[finished], _needs(tasks[finished])
            if finished < started and len(found := {k[0]: one for k in needs if (one := held[k])}) == len(
                needs
            ):
                for key in needs:
                    if last_use[key] == finished:
                        del held[key]
                finished += 1
                running.append([])
                yield wrap(Merge(task.plan, task.planes, task.tile, task.samples, found) if needs else task)
            elif started == len(tasks):
                return
            elif new := [key for key in _needs(tasks[started]) if key not in held][
                : len(tasks[started].planes)
            ]:
                held.update(dict.fromkeys(new))
                running.append(new)
                yield DenoiseAlone.of(tasks[started], tuple(plane for plane, _ in new))
            else:
                started += 1

    # The last merges wait for planes that were still in the pool when nothing else was left to start.
    while finished < len(tasks):
        with closing(pool.map(ready(), image, monitor)) as results:
            for result in results:
                if keys := running.popleft():
                    held.update(zip(keys, result, strict=True))
                else:
                    yield result


def _needs(task: Denoise) -> list[_Key]:
    if task.channel not in task.plan.contexts:
        return []
    planes = {one for plane in task.planes for one in neighbourhood(task, plane) if one}
    return [(plane, tuple((span.start, span.stop) for span in task.tile.core)) for plane in sorted(planes)]
