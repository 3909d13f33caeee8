"""What a graph asks of the scheduler and the workers: one shuffle of one or two frames."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import dask
import pandas as pd
from dask.utils import parse_timedelta

from faro.dask._frames import Side

ALLOW_UNENCRYPTED = "faro.allow-unencrypted"


class Options(NamedTuple):
    """The part of the client's Dask configuration that the scheduler follows."""

    allow_unencrypted: bool
    # Seconds for which a worker may be paused or silent.
    timeout: float

    @classmethod
    def configured(cls) -> "Options":
        timeout = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        return cls(bool(dask.config.get(ALLOW_UNENCRYPTED, False)), timeout)


@dataclass(frozen=True)
class Job:
    """Frames to shuffle into as many partitions each, and what makes a result of their pieces."""

    sides: list[Side]
    partitions: int
    finish: Callable[..., pd.DataFrame]
    # The result's partitions, where it has only some. The rows of the others are not sent.
    selected: Sequence[int] | None = None
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def outputs(self) -> Sequence[int]:
        return range(self.partitions) if self.selected is None else self.selected

    def __dask_tokenize__(self) -> str:
        return self.token


@dataclass(frozen=True)
class Spec:
    """A job in a graph. The barrier task carries it."""

    job: Job
    # The number of input partitions of each side.
    sources: list[int]
    # The name of the output tasks.
    name: str
    options: Options
