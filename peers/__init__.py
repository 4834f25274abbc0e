"""`make peers`: gridtool timed beside other tools, against its targets."""
