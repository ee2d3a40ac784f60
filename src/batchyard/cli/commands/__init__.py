"""Each command's arguments and help, and the checks that need nothing but the arguments.

The work is done in the other packages. A command imports those only when it runs, so that all of them start quickly.
"""
