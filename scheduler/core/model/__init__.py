"""Plain values: the objects that the scheduler reads, and what it decides."""
