"""What a run stores, where it is kept, and what it was measured on."""
