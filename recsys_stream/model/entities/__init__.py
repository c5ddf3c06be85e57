"""Users and items: their lives, histories, fields and counts."""
