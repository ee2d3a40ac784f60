"""The process that calls Ray for a server. It keeps one named actor on each host that the server uses.

It holds no state that matters: a new driver finds the actors by name, and the server tells it again what is wanted.
"""
