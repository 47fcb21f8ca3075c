"""Where workloads come from: the API server, a pod file, or rules in the config."""
