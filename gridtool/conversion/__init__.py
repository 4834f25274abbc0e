"""Choose a layout, plan the passes, and write it."""
