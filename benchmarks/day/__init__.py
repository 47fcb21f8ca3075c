"""One compressed day of the whole system: an online service, and a backlog of batch jobs."""
