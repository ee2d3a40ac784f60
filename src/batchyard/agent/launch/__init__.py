"""Takes one launch from its message to a running process: directory, variables, files and ports.

It builds on files/, process/ and private/. When a launch starts is for orders/ to say.
"""
