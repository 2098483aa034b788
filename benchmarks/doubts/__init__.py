"""How often the warnings about intervals are right, on real tables."""
