"""The learned distance: a table's rows as scores, which are then matched as any numbers are."""
