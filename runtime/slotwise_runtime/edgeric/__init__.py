"""Schedule the downlink of an srsRAN gNB with the EdgeRIC hooks. `daemon.edgeric` has its sockets."""
