"""The coverage study: how often intervals hold the truth, and how far estimates are from it."""
