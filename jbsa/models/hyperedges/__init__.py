"""The hyperedge model: its terms, their regression, their growth, and the search for its optima."""
