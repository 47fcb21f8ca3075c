"""Pure decisions, in a folder for each subject. Nothing here does I/O or reads a clock."""
