"""The data that the pages read, with a module for each subject."""
