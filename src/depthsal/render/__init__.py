"""Images rendered from a scene and its alpha matte: cut-out, blur, overlay and previews."""
