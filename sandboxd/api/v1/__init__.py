"""The REST API, one router for each resource. A route parses its request, calls `service`, and renders."""
