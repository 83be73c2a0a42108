"""Conversion without TensorFlow."""
