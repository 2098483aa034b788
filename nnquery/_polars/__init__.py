"""The Polars front end: it reads Polars expressions into a query, and shapes the answer."""
