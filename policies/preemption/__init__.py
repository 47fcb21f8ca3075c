"""`preemption.cpu` and `preemption.memory`: online work goes first."""
