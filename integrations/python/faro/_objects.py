"""Collectives on any Python objects, which travel as pickles."""

import io
import itertools
import marshal
import pickle
import types
from typing import TYPE_CHECKING, Any

from faro._calls import Call, Op, Step
from faro._collectives import root_of
from faro._errors import InvalidArgument, summary
from faro._signatures import signature

if TYPE_CHECKING:
    from faro._communicator import Communicator


def by_value(name: str, value: object) -> bytes:
    """A pickle that holds the code of lambdas, and of what the main module defines."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, obj: object) -> object:
            # cloudpickle drops the name of the code's file, which tracebacks need.
            if type(obj) is types.CodeType:
                return marshal.loads, (marshal.dumps(obj),)
            return super().reducer_override(obj)

    try:
        Pickler(file := io.BytesIO()).dump(value)
        return file.getvalue()
    except Exception as error:
        raise InvalidArgument(f"{name} cannot be pickled: {summary(error)}") from error


def _pickled(obj: object) -> bytes:
    # Names come first, so that an object keeps its class among ranks that run the same program.
    try:
        return pickle.dumps(obj, pickle.HIGHEST_PROTOCOL)
    except Exception:
        return by_value("obj", obj)


def allgather_object(comm: "Communicator", obj: object) -> Call[list[Any]]:
    """A list with a copy of every rank's object, in rank order."""

    def finish(outcome: tuple[Any, list[int]]) -> list[Any]:
        block, sizes = outcome
        ends = itertools.accumulate(sizes, initial=0)
        return [pickle.loads(memoryview(block)[a:b]) for a, b in itertools.pairwise(ends)]

    number, note = signature("a pickled object", ())
    step = Step(Op.ALLGATHERV, _pickled(obj), signature=number, infers=True)
    return Call([step], finish, note=note)


def broadcast_object(comm: "Communicator", obj: object = None, root: int = 0) -> Call[Any]:
    """A copy of the object of rank `root`, on that rank too. The others' `obj` is not used."""
    root = root_of(comm, root)
    number, note = signature("a pickled object", (), root)
    # The others do not know the size, which an allgatherv infers.
    mine = _pickled(obj) if root == comm._rank else b""
    step = Step(Op.ALLGATHERV, mine, signature=number, infers=True)
    return Call([step], lambda outcome: pickle.loads(outcome[0]), note=note)
