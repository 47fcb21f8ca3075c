"""What the agent answers when asked: health, `status`, metrics and `doctor`."""
