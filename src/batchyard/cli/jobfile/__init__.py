"""Job files: from the text that a person saved to a plan with a pool, a job and tasks.

`document` parses the file, `grammar` and `shapes` bring it into Batch's form, and `plan` puts the result together.
It reads local files, and never talks to a server.
"""
