"""Leads an account's Azure host names to its server.

A proxy on loopback, in the `intercept` command and in each agent, passes connections for those names to the server
unread. The server alone decrypts them, with certificates of an authority that is good for no other name.
"""
