"""ROS bags: their messages, images, cameras and transforms. Only `bag` imports rosbags."""
