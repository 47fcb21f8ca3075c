"""How the kernel is reached: sensors measure, and drivers read and write knobs."""
