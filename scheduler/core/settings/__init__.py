"""The config's schema, and what follows from the config alone."""
