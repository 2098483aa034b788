"""`nnquery.register`: macros and functions for plain DuckDB SQL, with no rewriting."""
