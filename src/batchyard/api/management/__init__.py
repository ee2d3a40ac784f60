"""The part of Azure Resource Manager that Batch programs use: the account, and its pools."""
