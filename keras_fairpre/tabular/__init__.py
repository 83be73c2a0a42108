"""The converter for tables. Only `saved_converter` and `signature` import without TensorFlow."""
