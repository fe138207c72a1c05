"""Methods that follow the density of the rows."""
