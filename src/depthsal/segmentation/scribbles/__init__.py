"""Scribble-based editing of an alpha matte."""
