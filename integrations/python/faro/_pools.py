"""Passing on the exceptions of thread ranks that run in a thread pool.

A pool keeps a task's exception for whoever asks for the result, so `threading.excepthook` never
sees it, and the other ranks would wait for ever. Pools have no hook of their own. So the methods
that take a task are wrapped, and they guard each task that comes while thread ranks exist.
"""

import concurrent.futures
import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

from faro._member import Member, alive, fail_used

_thread_ranks: "weakref.WeakValueDictionary[int, Member]" = weakref.WeakValueDictionary()


def add_thread_rank(comm: Member) -> None:
    _wrap_pools()
    _thread_ranks[id(comm)] = comm


def is_thread_rank(comm: Member) -> bool:
    return id(comm) in _thread_ranks


def _free_or_used_by(thread: threading.Thread) -> list[Member]:
    """A task that only helps another thread's rank is not that rank."""
    return [comm for comm in alive(_thread_ranks) if comm._caller in (None, thread)]


def _forget_task(thread: threading.Thread) -> None:
    for comm in alive(_thread_ranks):
        if comm._caller is thread:
            comm._caller = None


def _guarded(task: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    # This frame is in the traceback, so no variable here may hold a communicator.
    thread = threading.current_thread()
    try:
        return task(*args, **kwargs)
    except BaseException as error:
        fail_used(_free_or_used_by(thread), error, thread)
        raise
    finally:
        _forget_task(thread)


def _guarding(method: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(method)
    def submit(pool: object, /, *args: Any, **kwargs: Any) -> object:
        # This subclass pickles its tasks for other interpreters, which have no ranks of this one.
        if _thread_ranks and type(pool).__name__ != "InterpreterPoolExecutor":
            if args:
                args = functools.partial(_guarded, args[0]), *args[1:]
            elif "func" in kwargs:
                kwargs["func"] = functools.partial(_guarded, kwargs["func"])
        return method(pool, *args, **kwargs)

    return submit


@functools.cache
def _wrap_pools() -> None:
    from multiprocessing.pool import ThreadPool

    methods = {
        concurrent.futures.ThreadPoolExecutor: "submit",
        ThreadPool: "apply_async imap imap_unordered map map_async starmap starmap_async",
    }
    for pool, names in methods.items():
        for name in names.split():
            setattr(pool, name, _guarding(getattr(pool, name)))
