"""What a report says: findings in, sections out."""
