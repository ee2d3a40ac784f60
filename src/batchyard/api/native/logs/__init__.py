"""The routes that read and follow the logs of a job."""
