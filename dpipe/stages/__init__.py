"""The pipeline's steps on a Dask cluster."""
