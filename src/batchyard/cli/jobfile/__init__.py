"""Job files: from the text that a person saved to a pool, a job and tasks."""
