"""Read-only HTTP: the dashboard, the service routes and a background server."""
