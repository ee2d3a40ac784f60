"""Makes sense of Python stacks: which code is the user's, which processes do the work, and which member is odd."""
