"""Azure's Blob API, on the users' containers of the account's storage."""
