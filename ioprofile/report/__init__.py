"""Turn results into text, one module an output."""
