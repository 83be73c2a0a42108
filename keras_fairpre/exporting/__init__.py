"""Write a graph and its signature as ONNX or as a SavedModel."""
