"""Room that is not free yet: evicting for it, or reserving it."""
