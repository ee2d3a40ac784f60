"""Local folders on their way to and from the server: what is shipped with a job, and where its outputs land.

It reads and writes the user's files, and reaches the server only through `client`.
"""
