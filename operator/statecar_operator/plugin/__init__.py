"""`kubectl statecar`."""
