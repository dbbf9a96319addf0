"""What m3gate knows about each kind of server."""
