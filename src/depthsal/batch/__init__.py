"""Batch processing: planning output paths, and running jobs locally or on a Dask cluster."""
