"""What other systems read or are sent, one module each."""
