"""The one engine behind every front end."""
