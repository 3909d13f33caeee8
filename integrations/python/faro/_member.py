"""What other ranks wait for, and so must hear of this rank's exceptions."""

import contextlib
import functools
import sys
import threading
import traceback
import weakref
from types import TracebackType
from typing import Protocol, TypeVar

from faro._errors import Error, summary

_Self = TypeVar("_Self", bound="Member")


class _Core(Protocol):
    def abort(self, reason: str, /) -> None: ...
    def statistics(self) -> dict[str, int]: ...
    def close(self) -> None: ...


class Member:
    """This rank's part in a communicator or a shuffle."""

    _native: _Core

    def __init__(self, caller: threading.Thread | None = None) -> None:
        # The thread that used it last, whose uncaught exception fails it.
        self._caller = caller
        _watch_for_uncaught_exceptions()
        _members[id(self)] = self

    def statistics(self) -> dict[str, int]:
        """This rank's counts of calls and bytes. Any thread."""
        return self._native.statistics()

    def close(self) -> None:
        """Leaves. Other ranks get an error only if they still wait for this one.

        The end of a `with` block closes too, and passes an exception on to the other ranks.
        """
        self._native.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if error is not None:
            self._fail(error)
        self.close()

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and not error.code):
            return
        # It may be closed, or belong to the parent of a forked child.
        with contextlib.suppress(Error):
            self._native.abort(summary(error))


_members: "weakref.WeakValueDictionary[int, Member]" = weakref.WeakValueDictionary()


def alive(members: "weakref.WeakValueDictionary[int, Member]") -> list[Member]:
    # Unlike iteration, valuerefs() is safe while other threads add members.
    return [member for ref in members.valuerefs() if (member := ref()) is not None]


def fail_used(members: list[Member], error: BaseException, thread: threading.Thread | None) -> None:
    """Fails the members that `thread` called last, or that the error's frames have as variables."""
    frames = traceback.walk_tb(error.__traceback__)
    held = {id(value) for frame, _ in frames for value in frame.f_locals.values()}
    for member in members:
        if member._caller is thread or id(member) in held:
            member._fail(error)


@functools.cache
def _watch_for_uncaught_exceptions() -> None:
    main_hook, thread_hook = sys.excepthook, threading.excepthook

    def in_main(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        # Printed first, since a launcher may end this rank as soon as another fails.
        try:
            main_hook(kind, error, trace)
        finally:
            # At a prompt, the program goes on.
            if not hasattr(sys, "ps1"):
                for member in alive(_members):
                    member._fail(error)

    def in_thread(args: threading.ExceptHookArgs) -> None:
        try:
            thread_hook(args)
        finally:
            if args.exc_value is not None:
                fail_used(alive(_members), args.exc_value, args.thread)

    sys.excepthook, threading.excepthook = in_main, in_thread
