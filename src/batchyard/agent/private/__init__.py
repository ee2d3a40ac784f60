"""Private directories: the working directories that belong to a task, and last from one try to the next.

It owns the agent's work/ folder and the manifests there, and reaches storage through process/transfers.py.
"""
