"""Dask DataFrame's shuffle and merge, with faro moving the rows between the workers.

    with distributed.Client():
        joined = faro.dask.merge(orders, customers, on="customer")

The calls are eager, and use the current client. Their results stay on the workers.
"""

from faro.dask._calls import describe, merge, shuffle

__all__ = ["describe", "merge", "shuffle"]

for _name in __all__:
    globals()[_name].__module__ = __name__
