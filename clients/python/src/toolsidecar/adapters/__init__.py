"""Adapters for agent frameworks. Each module needs its framework, which is an extra of the package."""
