"""The plugin interfaces, plugin discovery, and the import of users' files."""
