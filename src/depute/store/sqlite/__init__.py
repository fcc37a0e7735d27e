"""The SQLite driver. `memory` is SQLite too."""
