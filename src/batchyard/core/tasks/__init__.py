"""A task from admission to the removal of its files. Start at task_lifecycle.py, which owns its states.

It issues orders, and knows nothing of how a node was chosen.
"""
