"""One module for each family of methods. Peers are imported inside the benchmarks that use them."""
