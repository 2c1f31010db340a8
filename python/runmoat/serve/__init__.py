"""moat-serve: E2B's API, served from runmoat's sessions. docs/server.md is its manual."""
