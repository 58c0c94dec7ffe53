"""Runs a function over shards of data on a Dask cluster. Dask is imported only when it is used."""

from symop.distributed.parallel import DataParallel, data_parallel
from symop.graph.errors import WorkerLostError

__all__ = ["DataParallel", "WorkerLostError", "data_parallel"]
