"""What can be measured, and the figures that several features derive from it."""
