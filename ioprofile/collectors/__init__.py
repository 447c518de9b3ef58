"""Find a target, attach to it, and produce the bytes of a capture."""
