"""What is on the node: its workloads, their readings and their harm."""
