"""HTTP below the application: the socket, TLS, and limits on what a client may send or hold.

This is the only package that imports uvicorn. Routes and authentication are in `api`.
"""
