"""What `recmill.core` exports: the internal classes, plus the methods that take ids and give pandas tables."""
