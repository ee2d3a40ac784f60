"""The dashboard under /ui/: its static files, its login, and the routes that its pages read.

It stands in front of the API and borrows some of its handlers. A session can read, cancel and retry, but not create.
"""
