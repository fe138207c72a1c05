"""Methods that build a tree of clusters."""
