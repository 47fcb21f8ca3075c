"""What was lent, used, lost and felt on this node, as counters. Nothing here decides anything."""
