"""What a command finds out: findings, the values that they may show, and the report."""
