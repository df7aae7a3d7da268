"""The decorators, types and linear algebra that all kernels use."""
