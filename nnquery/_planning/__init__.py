"""Decides what a query means. It knows neither engine, and reads no data."""
