"""Programs that the server sends into a sandbox as text. Nothing on the host runs them."""
