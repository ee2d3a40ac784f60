"""Starts, follows, meters and ends processes, so that none outlives its launch unnoticed.

Every child of the agent starts through supervisor.py, which owns the cgroups and the journal's list of sessions.
"""
