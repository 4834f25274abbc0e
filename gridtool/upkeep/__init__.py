"""What spans every kind of dataset."""
