"""What Components say, and the sources that deliver them: a folder or the operator."""
