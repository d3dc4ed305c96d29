"""Decoders for depth formats. They return raw values and metadata as a `StoredDepth`."""
