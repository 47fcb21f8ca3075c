"""The features that share and limit disks."""
