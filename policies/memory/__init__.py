"""The features that budget and protect memory."""
