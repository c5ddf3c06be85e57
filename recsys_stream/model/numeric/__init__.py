"""Vector arithmetic for kernels. It knows nothing of the model."""
