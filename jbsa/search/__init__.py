"""Search methods. The default is a tuple of sources and one rule for their shares."""
