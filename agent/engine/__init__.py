"""One pass over the node."""
