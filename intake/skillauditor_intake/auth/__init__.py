"""Authentication of submitters. A method that is not configured accepts nobody."""
