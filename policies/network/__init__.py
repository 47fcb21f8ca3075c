"""`preemption.net`: online traffic goes first."""
