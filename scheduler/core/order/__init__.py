"""Whose turn comes first."""
