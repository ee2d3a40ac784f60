"""Private directories: the working directories that belong to a task, and last from one try to the next."""
