"""ZeroMQ sockets, endpoints, keys and the control client."""
