"""The process that calls Ray for a server. It keeps one named actor for each machine that is wanted.

It holds no state that matters: a new driver finds the actors by name, and the server tells it again what is wanted.
"""
