"""Shows that a path leads to one and the same folder on two hosts, and that both work there as one user."""
