"""Other people's text, made safe for a terminal or a log."""


def printable(text: str) -> str:
    """A pod's name or annotation cannot move the cursor or start a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
