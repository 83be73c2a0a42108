"""The converter for images. Settings, inputs and ONNX inference import without TensorFlow."""
