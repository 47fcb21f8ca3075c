"""`slackwater report`: read the accounts from Prometheus, sum them up, and say what they mean."""
