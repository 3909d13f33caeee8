"""A shuffle's progress bar."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sized

_INTERVAL = 0.1


@contextlib.contextmanager
def progress_bar(
    statistics: Callable[[], dict[str, int]], data: object, rows: bool | int
) -> Iterator[None]:
    """Shows the rows of `data` that this rank has sent, while the calling thread is at work."""
    if not rows:
        yield
        return
    from tqdm import tqdm

    done = threading.Event()

    def show() -> None:
        numbers = statistics()
        sizes = {name: numbers.get(f"{name}_bytes", 0) for name in ("received", "spilled")}
        bar.n = numbers["sent_rows"]
        bar.set_postfix_str(
            ", ".join(f"{name} {size / 2**20:,.0f} MiB" for name, size in sizes.items() if size)
        )

    def keep_showing() -> None:
        while not done.wait(_INTERVAL):
            show()

    total = _rows_in(data) if rows is True else rows
    bar = tqdm(desc="shuffle", total=total, unit=" rows", unit_scale=True, dynamic_ncols=True)
    with bar:
        thread = threading.Thread(target=keep_showing, name="faro-progress", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            show()


def _rows_in(data: object) -> int | None:
    if isinstance(data, list | tuple):
        rows = [_rows_in(source) for source in data]
        return None if None in rows else sum(filter(None, rows))
    if isinstance(count := getattr(data, "num_rows", None), int):
        return count
    # A frame knows its length, whereas a DuckDB relation would run its query to learn it.
    is_frame = hasattr(data, "head") and hasattr(data, "__arrow_c_stream__")
    return len(data) if is_frame and isinstance(data, Sized) else None
