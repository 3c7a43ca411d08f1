"""Token ids to token vectors, in ONNX Runtime. It is imported only when a session starts."""
