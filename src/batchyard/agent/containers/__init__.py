"""Runs launches in Docker or Podman, through the runtime's command line.

It owns the containers with its label, and builds on launch/ for their directories and variables.
"""
