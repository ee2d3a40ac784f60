"""The commands and their options. Each imports what it needs when it runs, so that all of them start quickly."""
