"""Forecasts: time series, their windows, the networks and the task."""
