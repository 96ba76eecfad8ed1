"""What a request passes before it reaches a route: size limits, logging, authentication and auditing."""
