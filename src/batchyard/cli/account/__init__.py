"""What the commands do with a running server: look at its pools and jobs, follow them, and change them."""
