"""Read-only database queries of the API and the explorer."""
