"""What a policy is, sees and may ask for, and the helpers that several features share."""
