"""The Python API: from a graph to a model that runs."""
