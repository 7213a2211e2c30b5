"""Search spaces: the labels that users see, and the blocks of integer codes that compiled code sees."""
