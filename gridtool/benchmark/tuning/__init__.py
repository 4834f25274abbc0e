"""`tune`: measure layouts and codecs on a sample, at the full size of the source."""
