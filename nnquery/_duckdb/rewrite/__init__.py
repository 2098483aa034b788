"""`nnquery.sql`: DuckDB parses a statement, and each SELECT over a source is rewritten."""
