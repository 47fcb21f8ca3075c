"""The features that take offline work away."""
