"""The kernel outside cgroups: /proc, devices, perf counters and netlink."""
