"""What E2B's and Vercel's APIs share: serving a table of routes, and translating common options."""
