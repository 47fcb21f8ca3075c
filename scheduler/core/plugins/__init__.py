"""The filters and scorers, one subject to a module."""
