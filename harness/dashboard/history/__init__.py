"""Results across commits, through asv."""
