"""Estimate, size and pack jobs."""
