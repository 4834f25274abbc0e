"""The registry of formats, and the sources and sinks of gridtool's own."""
