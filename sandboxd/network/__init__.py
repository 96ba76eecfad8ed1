"""The proxy for connections out of sandboxes, with its policy and secrets, and the URLs of previews.

A connection arrives over the link in `egress`. `proxy` parses its protocol, `outbound` checks it against the
sandbox's `policy`, and `dialer` connects. Then `http_relay` or `streams` passes the traffic on.
"""
