"""The configuration key `faro.enabled`: when a query is planned, it replaces Dask's P2P method."""

import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any

import dask
import distributed
import pandas as pd

from faro._errors import InvalidArgument
from faro.dask import _cluster
from faro.dask._job import Options

_KEY = "faro.enabled"

# The releases of dask and distributed whose private classes the tests have run on.
_TESTED = ("2026.11",)

# The classes that Dask lowers every shuffle and hash join to, by module.
_LOWERED = {"_shuffle": "SimpleShuffle", "_merge": "HashJoinP2P"}

_warned: set[str] = set()


def enable() -> None:
    """Puts the shuffles of all Dask DataFrame queries that are planned from now on on faro.

    It sets Dask's configuration key `faro.enabled`, so `dask.config.set` can undo it.
    """
    dask.config.set({_KEY: True})
    if reason := _unknown_version():
        _warn_once(reason)


def hook_lowering() -> None:
    """Makes Dask's last step of lowering look at the key."""
    for module, name in _LOWERED.items():
        try:
            lowered = getattr(importlib.import_module(f"dask.dataframe.dask_expr.{module}"), name)
        except (ImportError, AttributeError):
            if not (reason := _unknown_version()):
                raise
            if _is_enabled():
                _warn_once(reason)
        else:
            lowered._lower = _hooked(lowered._lower)


def _hooked(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(original)
    def lower(expr: Any) -> Any:
        replaced = _on_faro(expr) if _is_enabled() else None
        return original(expr) if replaced is None else replaced

    return lower


def _is_enabled() -> bool:
    value = dask.config.get(_KEY, False)
    if value not in (True, False, None):
        raise InvalidArgument(f"Dask's setting {_KEY} is {value!r}, but must be true or false")
    return bool(value)


def _on_faro(expr: Any) -> Any:
    """None if Dask's own expression stays."""
    if reason := _unknown_version():
        return _warn_once(reason)
    try:
        client = distributed.default_client()
    except ValueError:
        return _warn_once("there is no distributed.Client")
    from faro.dask._expressions import REPLACED, replacement

    # Any other method is one that the program asked for.
    if type(expr) not in REPLACED:
        return None
    if not isinstance(expr._meta, pd.DataFrame):
        return _warn_once(f"a frame holds {type(expr._meta)}, and faro takes pandas only")
    options = Options.configured()
    if reason := _cluster.refusal(client, options):
        return _warn_once(reason)
    return replacement(expr, options)


def _unknown_version() -> str | None:
    for package in (dask, distributed):
        if ".".join(package.__version__.split(".")[:2]) not in _TESTED:
            found = f"{package.__name__} {package.__version__}"
            return f"faro is tested with Dask {', '.join(_TESTED)}, and this is {found}"
    return None


def _warn_once(reason: str) -> None:
    if reason not in _warned:
        _warned.add(reason)
        warnings.warn(f"{_KEY} is set, but Dask's own shuffle is used: {reason}", stacklevel=2)
