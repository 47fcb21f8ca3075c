"""The features that move CPU quotas."""
