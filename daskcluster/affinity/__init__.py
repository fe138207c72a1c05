"""Methods on a graph of similar rows."""
