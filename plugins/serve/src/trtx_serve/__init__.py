"""The commands serve and triton."""
