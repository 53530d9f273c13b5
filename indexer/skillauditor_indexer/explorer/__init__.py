"""The explorer: HTML pages rendered on the server from the API's models."""
