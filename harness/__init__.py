"""What tests and benchmarks share: servers, clients and mail. It imports neither."""
