"""Dask DataFrame's shuffles, with faro moving the rows between the workers.

One line turns it on::

    faro.dask.enable()
    with distributed.Client():
        joined = orders.merge(customers, on="customer").compute()

Dask's configuration key `faro.enabled` does the same as `enable`. `shuffle` and `merge` are eager
calls that need neither.
"""

from faro.dask._calls import describe, merge, shuffle
from faro.dask._switch import enable, hook_lowering

__all__ = ["describe", "enable", "merge", "shuffle"]

for _name in __all__:
    globals()[_name].__module__ = __name__

hook_lowering()
del hook_lowering
