"""Loading and running exported ONNX models. No module here imports PyTorch."""
