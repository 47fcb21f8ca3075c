"""The offer of idle capacity, and the limits on those who take it."""
