"""The messages between the server, agents and their child processes. Start at messages.py.

They are data only. A tag never changes, and a change of fields raises PROTOCOL_VERSION.
"""
