"""Archives and compressed files, whose members are byte sources like any other."""
