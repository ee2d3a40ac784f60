"""Reads of one committed state. `view` has those of single resources and lists; the rest take a `View`."""
