"""What waits for lent room, and why some of that room is idle."""
