"""The dashboard: its static files, its login, and the routes that it reads."""
