"""CPU, latency and memory of nbfilter and its peers on the same mail, in one run."""
