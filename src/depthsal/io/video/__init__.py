"""Video files, through PyAV. Import these modules only where the `video` extra is needed."""
