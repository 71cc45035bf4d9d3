"""Denoise images with a frozen model. Needs neither torch nor onnx."""
