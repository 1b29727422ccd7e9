"""The HTTP API and the triage page."""
