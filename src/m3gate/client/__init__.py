"""The streaming HTTP client, the response and Prometheus parsers, and the request records."""
