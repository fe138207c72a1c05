"""Sources in; labels and models out."""
