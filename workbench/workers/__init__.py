"""Running tasks in worker processes, here or on a Dask cluster."""
