"""ONNX files as models: each operator as it is written, and then a pass that cancels transposes."""
