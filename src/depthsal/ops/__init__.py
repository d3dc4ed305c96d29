"""Image and geometry operations in NumPy. Docstrings name the OpenCV or SciPy equivalents."""
