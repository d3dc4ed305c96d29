"""The HTTP service and its web page. Requires the `web` extra."""
