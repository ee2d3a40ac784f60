"""The certificates with which the server's port speaks TLS, and the names that they are for."""
