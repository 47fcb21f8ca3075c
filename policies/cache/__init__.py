"""The features that act on cache, memory bandwidth and performance counters."""
