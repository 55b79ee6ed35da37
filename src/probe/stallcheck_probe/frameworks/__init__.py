"""Keras and JAX, whose steps are compiled and whose loaders are their own."""
