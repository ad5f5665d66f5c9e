"""Reading inputs in batches, on a thread, while the previous batch is processed."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch_batches[Item](
    items: Iterable[Item], get_size: Callable[[Item], float], max_size: float
) -> Iterator[list[Item]]:
    """Yield consecutive `items` in lists. A list ends once its items' sizes sum to `max_size`."""
    iterator = iter(items)

    def read_batch() -> list[Item]:
        batch, total_size = [], 0.0
        for item in iterator:
            batch.append(item)
            if (total_size := total_size + get_size(item)) >= max_size:
                break
        return batch

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(read_batch)
        while batch := future.result():
            future = executor.submit(read_batch)
            yield batch
