"""Takes the Python stacks of a launch's processes, with py-spy and without stopping them."""
