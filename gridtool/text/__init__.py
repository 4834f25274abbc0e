"""Line-offset indexes for text datasets, and reading records by number."""
