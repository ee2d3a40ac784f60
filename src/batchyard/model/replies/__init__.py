"""The replies of Batchyard's own routes that both the server and the command read. Their field names are a format."""
