"""The training step, and the parts of a converter that are independent of the kind of data."""
