"""One suite for both engines. A test that takes `engine` runs on Polars and on DuckDB SQL."""
