"""The frame loop of `depthsal track`, and the sinks that write its outputs."""
