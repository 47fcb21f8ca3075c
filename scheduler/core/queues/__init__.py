"""What a queue, a user and a QOS may hold."""
