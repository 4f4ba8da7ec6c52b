"""What the frameworks that differentiate a call have in common."""
