"""The local engine: one agent process on this machine hosts every node.

It finds the agent through the files of its `Home`, speaks to it over a Unix socket, and starts one if there is none.
"""
