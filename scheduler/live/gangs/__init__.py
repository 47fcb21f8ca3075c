"""Bind a gang whole, or not at all."""
