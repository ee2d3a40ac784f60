"""Answers the server's questions about files and logs.

Unlike orders, these are neither journalled nor repeated, and they start and stop no launch.
"""
