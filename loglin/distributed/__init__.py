"""Fitting paired models to Dask data frames, on whatever scheduler Dask is using."""
