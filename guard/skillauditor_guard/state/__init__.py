"""State that the hook persists: the load log, session logs and snapshots of agent files."""
