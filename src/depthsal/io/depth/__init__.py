"""Reading depth maps: decoding, holes, units, polarity, and alignment with the RGB image."""
