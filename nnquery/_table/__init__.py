"""Reading a table: naming its files, scanning it in batches, and checking what it holds."""
