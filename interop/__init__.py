"""Other projects' clients and tools, run against the built-in broker."""
