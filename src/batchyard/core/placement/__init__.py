"""Decides which task runs next and where. Start at placer.py; feasibility.py says whether a node can take a task.

It owns the reservations (backfill.py) and the nominated room (preemption.py). Neither is stored.
"""
