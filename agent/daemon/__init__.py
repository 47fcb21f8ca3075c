"""The process: start-up, signals, the log, and the loop that calls the engine."""
