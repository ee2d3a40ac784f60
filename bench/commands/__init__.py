"""Whole commands, from start to exit, as a person types them."""
