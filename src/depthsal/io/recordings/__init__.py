"""Videos, directories of frames and ROS bags, each read as a sequence of timed scenes."""
