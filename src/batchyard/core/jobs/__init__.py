"""Jobs and schedules, and what clients can do to them and their tasks.

It may make and release a job's own pool, and marks a pool to fill when a job has tasks for it.
"""
