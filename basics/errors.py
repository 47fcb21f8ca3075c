class RunError(Exception):
    """A failure at run time whose message says what to do. The command exits with status 1."""
