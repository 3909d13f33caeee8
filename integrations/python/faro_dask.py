"""Lets Dask's configuration turn faro on in a program that never imports faro.

Dask has one entry point that it loads in every program, `dask.sizeof`. This module is outside the
package so that loading it costs nothing, and it does nothing unless `faro.enabled` is set by then.
"""

import importlib.machinery
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import dask.config


def register(sizeof: object) -> None:
    """Dask is half imported at this point, so `faro.dask` has to wait for `dask.dataframe`."""
    if dask.config.get("faro.enabled", False):
        sys.meta_path.insert(0, _AfterDataFrame())


class _AfterDataFrame:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "dask.dataframe":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            try:
                # import_module could raise a deadlock error if another thread imports it too.
                import faro.dask  # noqa: F401
            except ImportError as error:
                message = f"faro.enabled is set, but Dask's own shuffle is used: {error}"
                warnings.warn(message, stacklevel=1)

        loader.exec_module = exec_module
        return spec
