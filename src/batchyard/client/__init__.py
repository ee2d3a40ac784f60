"""Finds a server, starts one in the background if it may, and talks to it over HTTP.

It owns the layout of a data directory, its locks and its record of how it was served, which the server uses too.
It imports none of the server's code.
"""
