"""The account's application packages and certificates, and the copies of packages on nodes. It touches only `state`."""
