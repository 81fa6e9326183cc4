"""The Prefect flows, the jobs that they wrap, and the commands."""
