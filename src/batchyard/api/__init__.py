"""The Batch REST API and Batchyard's own routes. They translate, and decide nothing.

A handler reads from a view of the store, and changes the account only by an operation of the core. `routes` lists
every address, `http` is what all requests share, `batch` and `native` have the handlers, and `render` makes the JSON.
"""
