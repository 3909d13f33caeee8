"""One cluster for all tests, which each scales to the workers that it needs."""

import multiprocessing
import time

import dask
import distributed
import pytest


@pytest.fixture(scope="session")
def cluster():
    settings = {
        # Or Dask would make strings of all objects.
        "dataframe.convert-string": False,
        # A worker that is forked has no imports to wait for.
        "distributed.worker.multiprocessing-method": "forkserver",
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "1s",
        "distributed.admin.system-monitor.gil.enabled": False,
    }
    with dask.config.set(settings):
        distributed.utils.get_mp_context()
        multiprocessing.set_forkserver_preload(["faro.dask", "distributed.shuffle", "pytest"])
        with (
            distributed.LocalCluster(
                n_workers=0,
                threads_per_worker=1,
                memory_limit="1GiB",
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                silence_logs="CRITICAL",
            ) as cluster,
            distributed.Client(cluster) as client,
        ):
            cluster.client = client
            yield cluster


@pytest.fixture
def workers(cluster):
    """Returns the client, once the cluster has exactly so many workers."""

    def scale(count):
        cluster.scale(count)
        cluster.sync(cluster._correct_state)
        end = time.monotonic() + 120
        while len(cluster.client.nthreads()) != count:
            assert time.monotonic() < end
            time.sleep(0.02)
        return cluster.client

    return scale
