"""What a case says and what running it gives, as the hooks hand them around."""
