"""The passes from a loaded graph to a program. `pipeline.py` lists them."""
