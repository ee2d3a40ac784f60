"""Starts, follows, meters and ends processes, so that none outlives its launch unnoticed.

Launches run under shims. supervisor.py owns those, the agent's own children, the cgroups and the journal's sessions.
"""
