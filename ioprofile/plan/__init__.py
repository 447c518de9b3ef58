"""Estimate, size, pack and schedule jobs."""
