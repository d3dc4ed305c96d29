"""File input and output. Start at `scene_reader.read_scene`, which reads an RGB-D `Scene`."""
