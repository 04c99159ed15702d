"""Writing a model as one graph that other runtimes run."""

FORMATS = ("savedmodel", "onnx", "openvino")
