"""Runs a placed gang's attempts, and finds the root cause when one fails.

It changes a gang only through state/gang_state.py, and the gang's task only through tasks/task_lifecycle.py.
"""
