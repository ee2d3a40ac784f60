"""Each dialect turns the requests of one gRPC service into steps of the coordinator, and decides nothing."""
