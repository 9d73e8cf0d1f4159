"""Tree encoders: configuration, node inputs, batching and inference."""
