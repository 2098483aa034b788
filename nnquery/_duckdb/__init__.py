"""The DuckDB front end: the SQL rewriter, the UDF layer and the file readers."""
