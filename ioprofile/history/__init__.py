"""Task records, and one reader for each format that holds them."""
