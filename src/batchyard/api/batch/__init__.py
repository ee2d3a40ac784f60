"""The handlers of Azure Batch's operations, with a module for each kind of resource."""
