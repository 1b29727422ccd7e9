"""Schedules jobs on workers and writes their results to the store."""
