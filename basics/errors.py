"""The two ways in which a command fails."""


class InputError(Exception):
    """What the user gave us cannot be used. The message names it and the cause. Exit status 2."""


class RunError(Exception):
    """A failure at run time, whose message says what to do. Exit status 1."""
