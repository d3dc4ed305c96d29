"""Encoding outputs with provenance metadata, and writing them atomically."""
