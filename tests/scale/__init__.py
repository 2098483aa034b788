"""Tables larger than memory, clusters, progress and interruption."""
