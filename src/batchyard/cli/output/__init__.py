"""The forms of an answer: tables, lines, JSON and CSV, and the terminal that a job's output shares with ours.

It writes to the standard streams, and never talks to a server.
"""
